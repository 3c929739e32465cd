"""Neural collaborative filtering on a million ratings."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

USERS, ITEMS, RATINGS = 60_000, 30_000, 1_000_000


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, 64), nn.Embedding(ITEMS, 64)
        self.mlp = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, users, items):
        return self.mlp(torch.cat([self.users(users), self.items(items)], dim=1)).squeeze(1)


ratings = TensorDataset(torch.randint(USERS, (RATINGS,)), torch.randint(ITEMS, (RATINGS,)), torch.rand(RATINGS).round())
loader = DataLoader(ratings, batch_size=1024, shuffle=True)
model = Recommender()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    for users, items, liked in loader:
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(users, items), liked)
        loss.backward()
        optimizer.step()
