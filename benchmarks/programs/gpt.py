"""A small GPT with dropout, whose batches are cut from one array with no DataLoader."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, LENGTH, LETTERS = 128, 64, 65


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2, self.drop = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH), nn.Dropout(0.1)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        q, k, v = (each.unflatten(2, (4, -1)).transpose(1, 2) for each in self.qkv(self.ln_1(x)).chunk(3, dim=2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.drop(self.out(mixed.transpose(1, 2).flatten(2)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.places = nn.Embedding(LETTERS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks, self.head = nn.Sequential(*(Block() for _ in range(4))), nn.Linear(WIDTH, LETTERS)

    def forward(self, letters, following):
        scores = self.head(self.blocks(self.letters(letters) + self.places.weight))
        return functional.cross_entropy(scores.flatten(0, 1), following.flatten())


text = torch.randint(LETTERS, (1_000_000,))
model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for _ in range(5000):
    rows = torch.stack([text[at : at + LENGTH + 1] for at in torch.randint(len(text) - LENGTH - 1, (12,))])
    loss = model(rows[:, :-1], rows[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
