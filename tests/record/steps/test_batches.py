import pytest
import torch
from torch import nn

from stepscope.record.steps.batches import Batches


def facts_of(*epochs):
    batches = Batches({"padding": None, "repeats": None})
    for epoch in epochs:
        batches.epoch_begins()
        for batch in epoch:
            if batches.is_curious:
                batches.look_at(batch)
    return batches.facts


def padded(pad, side="right", shape=()):
    rows = [torch.arange(2, 2 + length) if not shape else torch.ones(length, *shape) for length in (4, 8, 12, 64)]
    batch = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=pad)[:3]
    return batch.flip(1) if side == "left" else batch.contiguous()


@pytest.mark.parametrize(
    "batch",
    [padded(0), padded(50256), padded(1, "left"), padded(0, shape=(5,)), {"labels": torch.ones(3), "ids": padded(0)}],
)
def test_padding_is_measured(batch):
    assert facts_of([batch] * 4)["padding"] == {"width": 64, "longest": 12, "mean": 8}


@pytest.mark.parametrize(
    "batch",
    [
        torch.eye(32).long(),
        torch.eye(32).long().to_sparse(),
        torch.ones(4, 32, 3, device="meta"),
        torch.arange(256).view(4, 64),
        torch.rand(4, 32, 3),
        torch.zeros(4, 32).long(),
        torch.ones(0, 32),
    ],
)
def test_sparse_full_and_empty_batches_are_not_padding(batch):
    padding = facts_of([batch] * 4)["padding"]
    assert padding is None or padding["mean"] > 0.9 * padding["width"]


@pytest.mark.parametrize("size", [64, 20_000])
def test_shuffled_samples_repeat_and_augmented_ones_do_not(size):
    generator = torch.Generator().manual_seed(0)
    data = torch.rand(size, 8, generator=generator)
    first, second = (data[torch.randperm(size, generator=generator)] for _ in range(2))
    assert facts_of(first.split(16), second.split(16))["repeats"] is True
    assert facts_of(first[:16].split(16), first.split(16), second.split(16))["repeats"] is True
    assert facts_of(first.split(16), (second + 1).split(16))["repeats"] is False
    assert facts_of(first.split(16))["repeats"] is None


def test_samples_that_look_alike_prove_nothing():
    assert facts_of(*[torch.zeros(64, 8).split(16)] * 2)["repeats"] is None
