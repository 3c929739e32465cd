"""Compiled trainings for compiled.py, with nothing of stepscope in them.

Usage: python compiled_models.py NAME [--eager] [--steps N]. It prints the seconds that its first step took.
"""

import argparse
import time

import torch
from torch import nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = (each.unflatten(2, (-1, 64)).transpose(1, 2) for each in self.c_attn(x).chunk(3, dim=2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(width), Attention(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self, blocks, width, words):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(words, width), nn.Embedding(1024, width)
        self.h = nn.Sequential(*(Block(width) for _ in range(blocks)))
        self.ln_f, self.lm_head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, words):
        x = self.wte(words) + self.wpe(torch.arange(words.shape[1]))
        return functional.cross_entropy(self.lm_head(self.ln_f(self.h(x))).flatten(0, 1), words.flatten())


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        narrowing = nn.Conv2d(before, after, 1, 2, bias=False), nn.BatchNorm2d(after)
        self.relu, self.downsample = nn.ReLU(inplace=True), nn.Sequential(*narrowing * (before != after))

    def forward(self, x):
        return self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


def of_transformers(kind, **sizes):
    import transformers

    model = getattr(transformers, kind)
    sizes = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 1024} | sizes
    return model(model.config_class(**sizes))


# Each gives a model and a batch.
MODELS = {
    "gpt2": lambda: (GPT(12, 768, 50257), torch.randint(50257, (1, 256))),
    "resnet18": lambda: (resnet18(), torch.randn(4, 3, 224, 224)),
    "small-gpt": lambda: (GPT(2, 128, 512), torch.randint(512, (4, 64))),
    "bert": lambda: (of_transformers("BertModel", vocab_size=512), torch.randint(512, (4, 64))),
    "llama": lambda: (of_transformers("LlamaModel", vocab_size=512, use_cache=False), torch.randint(512, (4, 64))),
    "vit": lambda: (of_transformers("ViTModel", image_size=64, patch_size=8), torch.randn(4, 3, 64, 64)),
}


def train(name, steps, is_compiled=True):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, batch = MODELS[name]()
    optimizer, forward = torch.optim.SGD(model.parameters(), lr=1e-5), torch.compile(model, disable=not is_compiled)
    for step, inputs in enumerate(torch.utils.data.DataLoader([batch] * steps, batch_size=None)):
        began = time.perf_counter()
        optimizer.zero_grad()
        outputs = forward(inputs)
        getattr(outputs, "last_hidden_state", outputs).mean().backward()
        optimizer.step()
        if step == 0:
            print(f"first_step_s={time.perf_counter() - began:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("--eager", action="store_true")
    parser.add_argument("--steps", type=int, default=12)
    arguments = parser.parse_args()
    train(arguments.name, arguments.steps, not arguments.eager)
