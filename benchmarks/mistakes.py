"""Training loops with one mistake each, for predictions.py.

Usage: python mistakes.py NAME [--fixed]. With no name, it lists each with the finding that should come first.
"""

import json
import os
import subprocess
import sys
import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

STEPS = 40


def train(model, batches, optimizer=None, after_step=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01)
    ends = []
    for inputs, labels in batches:
        optimizer.zero_grad()
        outputs = model(inputs)
        functional.cross_entropy(outputs, labels).backward()
        optimizer.step()
        if after_step:
            after_step(outputs, labels)
        ends.append(time.perf_counter())
    print(f"step_ms={1000 * (ends[-1] - ends[4]) / len(ends[5:]):.2f}")


def repeated(inputs, labels):
    return DataLoader([(inputs, labels)] * STEPS, batch_size=None)


def convolutions():
    blocks = [nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.ReLU()) for a, b in ((3, 32), (32, 48), (48, 48))]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 10))


def encoder(width=128, layers=2):
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, layers)


def text_classifier(layers):
    return nn.Sequential(nn.Embedding(100, 128), encoder(layers=layers), nn.Flatten(), nn.Linear(48 * 128, 10))


def generator(fixed):
    """input-bound: a generator reads each batch from slow storage."""

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            for _ in range(STEPS // 2 if fixed else STEPS):
                time.sleep(0.03)
                yield torch.randn(16, 3, 32, 32), torch.randint(10, (16,))

    train(convolutions(), DataLoader(Batches(), batch_size=None, num_workers=2) if fixed else Batches())


def augmentation(fixed):
    """input-bound: images are blurred in the training process."""

    class Images(Dataset):
        def __len__(self):
            return 16 * STEPS

        def __getitem__(self, index):
            image = functional.avg_pool2d(torch.rand(3, 96, 96), 5, stride=1, padding=2)
            return functional.avg_pool2d(image, 3), index % 10

    train(convolutions(), DataLoader(Images(), batch_size=16, num_workers=1 if fixed else 0))


def python_metric(fixed):
    """python-time: an edit distance is worked out in Python after every step."""

    def distance(one, other):
        row = list(range(len(other) + 1))
        for i, a in enumerate(one, 1):
            previous, row = row, [i]
            for j, b in enumerate(other):
                row.append(min(previous[j] + (a != b), previous[j + 1] + 1, row[j] + 1))
        return row[-1]

    def score(outputs, labels):
        return sum(map(distance, outputs.argmax(1).tolist(), labels.tolist()))

    model = nn.Sequential(nn.Embedding(100, 64), encoder(64))
    tokens = torch.randint(64, (16, 64))
    train(model, repeated(tokens, tokens), after_step=None if fixed else score)


def looped_gate(fixed):
    """tiny-operators: a layer scales each channel of each image on its own."""

    class Gate(nn.Module):
        def forward(self, maps):
            if fixed:
                return maps * maps.mean((2, 3), keepdim=True).sigmoid()
            return torch.stack([one * one.mean().sigmoid() for one in maps.flatten(0, 1)]).view_as(maps)

    model = convolutions()
    model.insert(1, Gate())
    train(model, repeated(torch.randn(16, 3, 24, 24), torch.randint(10, (16,))))


def wide_adamw(fixed):
    """unfused-optimizer: AdamW passes over large matrices many times."""
    model = nn.Sequential(*(nn.Sequential(nn.Linear(768, 768), nn.GELU()) for _ in range(10)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=fixed)
    train(model, repeated(torch.randn(48, 768), torch.randint(768, (48,))), optimizer)


def dense_vocabulary(fixed):
    """dense-embedding: Adagrad updates every row of a bag of words."""
    model = nn.Sequential(nn.EmbeddingBag(60_000, 96, sparse=fixed), nn.Linear(96, 2048), nn.ReLU())
    model.extend([nn.Linear(2048, 512), nn.ReLU(), nn.Linear(512, 10)])
    optimizer = torch.optim.Adagrad(model.parameters())
    train(model, repeated(torch.randint(60_000, (256, 4)), torch.randint(10, (256,))), optimizer)


def confusion_matrix(fixed):
    """scalar-reads: a confusion matrix is filled one token at a time."""
    counts = [[0] * 96 for _ in range(96)]

    def count(outputs, labels):
        guesses, labels = outputs.argmax(1).flatten(), labels.flatten()
        if fixed:
            torch.bincount(96 * guesses + labels, minlength=96 * 96)
            return
        for i in range(len(labels)):
            counts[int(guesses[i])][int(labels[i])] += 1

    model = nn.Sequential(nn.Conv1d(8, 96, 5, padding=2), nn.ReLU(), nn.Conv1d(96, 96, 9, padding=4))
    train(model, repeated(torch.randn(16, 8, 256), torch.randint(96, (16, 256))), after_step=count)


def anomaly_encoder(fixed):
    """debug-mode: a transformer trains with anomaly detection on."""
    torch.autograd.set_detect_anomaly(not fixed)
    train(text_classifier(layers=4), repeated(torch.randint(100, (8, 48)), torch.randint(10, (8,))))


def many_threads(fixed):
    """thread-contention: four compute threads for each core."""
    torch.set_num_threads(len(os.sched_getaffinity(0)) * (1 if fixed else 4))
    train(text_classifier(layers=3), repeated(torch.randint(100, (16, 48)), torch.randint(10, (16,))))


def busy_core(fixed):
    """busy-core: another program runs on the job's one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with subprocess.Popen([sys.executable, "-c", "" if fixed else "while True: pass"]) as neighbour:
        train(convolutions(), repeated(torch.randn(16, 3, 32, 32), torch.randint(10, (16,))))
        neighbour.kill()


def recurrence(fixed):
    """tiny-operators: a GRU cell is called for each time step."""

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.core = nn.GRU(16, 32, batch_first=True) if fixed else nn.GRUCell(16, 32)

        def forward(self, series):
            if fixed:
                return self.core(series)[0][:, -1]
            state = None
            for frame in series.unbind(1):
                state = self.core(frame, state)
            return state

    train(nn.Sequential(Reader(), nn.Linear(32, 10)), repeated(torch.randn(8, 200, 16), torch.randint(10, (8,))))


def checked_blocks(fixed):
    """graph-break: each block of a compiled model looks for NaNs."""

    class Checked(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.linear = nn.LayerNorm(64), nn.Linear(64, 64)

        def forward(self, x):
            x = x + functional.gelu(self.linear(self.norm(x)))
            if not fixed and x.isnan().any():
                raise FloatingPointError
            return x

    model = torch.compile(nn.Sequential(*(Checked() for _ in range(8)), nn.Linear(64, 10)))
    train(model, DataLoader([(torch.randn(256, 64), torch.randint(10, (256,)))] * 100 * STEPS, batch_size=None))


MISTAKES = {
    case.__name__: case
    for case in (
        generator,
        augmentation,
        python_metric,
        looped_gate,
        wide_adamw,
        dense_vocabulary,
        confusion_matrix,
        anomaly_encoder,
        many_threads,
        busy_core,
        recurrence,
        checked_blocks,
    )
}

if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(json.dumps({name: case.__doc__.partition(":")[0] for name, case in MISTAKES.items()}))
    else:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        MISTAKES[sys.argv[1]]("--fixed" in sys.argv)
