"""Trainings whose steps take a known time. Usage: python programs.py NAME [ARGUMENT...]"""

import itertools
import os
import queue
import random
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

torch.set_num_threads(1)


class Wait(nn.Module):
    def __init__(self, ms):
        super().__init__()
        self.seconds = float(ms) / 1000

    def forward(self, x):
        time.sleep(self.seconds)  # the layer
        return x * 1


class Net(nn.Module):
    def __init__(self, ms):
        super().__init__()
        self.first, self.drop, self.wait = nn.Linear(8, 8), nn.Dropout(), Wait(ms)

    def forward(self, x):
        return self.wait(self.drop(self.first(x)))


class Remote(Dataset):
    """One long wait for each item, which goes on while its process is stopped. Its augmentation is random."""

    def __init__(self, ms):
        self.seconds = float(ms) / 1000

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.rand(8) + random.random() + np.random.rand() + np.random.default_rng().random() + index / len(self)


class Stream(IterableDataset):
    def __iter__(self):
        for index in itertools.count():
            time.sleep(0.02)
            yield torch.full((8,), index / 100)


def train(model, batches):
    """It updates by hand, as an optimizer would import the compiler, which doubles the time to start."""
    for batch in batches:
        model(batch).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.01 * weight.grad
                weight.grad = None


def steady(ms, steps=100_000):
    train(Net(ms), (torch.ones(4, 8) for _ in range(int(steps))))


def loading(item_ms, workers, ms=5):
    model = Net(ms)  # the model
    train(model, DataLoader(Remote(item_ms), shuffle=True, num_workers=int(workers)))  # the loader


def prefetching(item_ms):
    def fill():
        while True:
            time.sleep(float(item_ms) / 1000)
            ready.put(torch.ones(4, 8))

    ready = queue.Queue(100)
    threading.Thread(target=fill, daemon=True).start()
    train(Net(5), (ready.get() for _ in itertools.count()))


def unsharded():
    train(Net(10), DataLoader(Stream()))


def fragile(how):
    """Workers break it, and it has many small parameters."""

    class Local(Remote):
        def __getitem__(self, index):
            if torch.utils.data.get_worker_info():
                {"crash": lambda: 1 / 0, "hang": lambda: time.sleep(1000), "kill": lambda: os.kill(os.getppid(), 9)}[
                    how
                ]()
            return super().__getitem__(index)

    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(40)))
    optimizer = torch.optim.Adam(model.parameters())  # the optimizer
    for batch in DataLoader(Local(1)):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def convolving():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Dropout(), nn.Conv2d(8, 2, 3))
    train(model, (torch.randn(2, 3, 16, 16) for _ in itertools.count()))


def stacked():
    model = nn.Sequential(nn.Linear(8, 8, bias=False))  # the stack
    train(model, (torch.ones(4, 8) for _ in itertools.count()))


def distributed(ms):
    torch.distributed.init_process_group("gloo")
    train(nn.parallel.DistributedDataParallel(Net(ms)), (torch.ones(4, 8) for _ in itertools.count()))


def serving():
    model = Net(5).eval()
    with torch.no_grad():
        for _ in range(30):
            model(torch.ones(4, 8))


def saving(ms):
    def batches():
        while True:
            torch.save(model.state_dict(), "best.pt")
            Path("log.txt").unlink(missing_ok=True)
            yield torch.ones(4, 8)

    assert Path("best.pt").read_text() == "precious", "an earlier start has left a mark"
    train(model := Net(ms), batches())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
