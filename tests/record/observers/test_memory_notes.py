"""`--memory` on real training, against sizes worked out on paper."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import stepscope
from stepscope.record.patches.torch_private import can_see_saved_tensors

pytestmark = pytest.mark.skipif(not can_see_saved_tensors, reason="this torch does not show what a node keeps")

BATCH, WIDTH, HIDDEN = 512, 32, 128
NARROW, WIDE = 4 * BATCH * WIDTH, 4 * BATCH * HIDDEN


def block(activation=nn.GELU):
    return nn.Sequential(nn.Linear(WIDTH, HIDDEN), activation(), nn.Linear(HIDDEN, WIDTH))


def train(out, model, *, batch=lambda: torch.randn(BATCH, WIDTH), micro_batches=1, around=nullcontext, **options):
    optimizer = torch.optim.Adam(model.parameters())
    with stepscope.profile(out, **{"skip": 2, "steps": 2, "memory": True, **options}):
        for _ in range(6):
            optimizer.zero_grad()
            for _ in range(micro_batches):
                with around():
                    loss = model(batch()).sum()
                loss.backward()
            optimizer.step()
    return stepscope.load(out)


def kept(report):
    return {row["name"]: row["activation_bytes"] for row in report.layers}


@pytest.fixture(scope="module")
def three_blocks(tmp_path_factory):
    model = nn.Sequential(block(), block(), block())
    return model, train(tmp_path_factory.mktemp("runs"), model)


def test_a_layer_counts_what_it_and_its_children_keep(three_blocks):
    sizes = kept(three_blocks[1])
    assert [sizes[name] for name in ("1.0", "1.1", "1.2")] == [NARROW, WIDE, WIDE]
    assert (sizes["1"], sizes[""]) == (NARROW + 2 * WIDE, 3 * (NARROW + 2 * WIDE))


def test_the_peak_is_split_and_placed(three_blocks):
    model, report = three_blocks
    [row] = report.memory
    weights = 4 * sum(parameter.numel() for parameter in model.parameters())
    step_counters = 4 * len(list(model.parameters()))
    assert (row["device"], row["stage"], row["phase"], row["layer"]) == ("cpu", "train", "backward", "2.2")
    assert (row["parameter_bytes"], row["optimizer_bytes"]) == (weights, 2 * weights + step_counters)
    assert row["activation_bytes"] == 3 * (NARROW + 2 * WIDE)
    assert 0 < row["gradient_bytes"] < weights / 3
    parts = ("parameter", "gradient", "optimizer", "activation", "other")
    assert sum(row[f"{part}_bytes"] for part in parts) == row["peak_bytes"]


def test_the_curve_rises_in_forward_and_falls_in_backward(three_blocks):
    report = three_blocks[1]
    curve = list(report.memory_curve)
    last = {point["phase"]: point["bytes"] for point in curve}
    assert max(point["bytes"] for point in curve) == next(iter(report.memory))["peak_bytes"]
    assert last["forward"] - last["backward"] > 5 * WIDE


def test_checkpointing_frees_neither_an_input_nor_what_a_later_layer_keeps(three_blocks):
    assert {row["name"]: row["freed_bytes"] for row in three_blocks[1].checkpointing} == dict.fromkeys("012", 2 * WIDE)


def test_checkpointing_costs_an_input_that_nothing_kept_before(tmp_path):
    def scaled_block():
        return nn.Sequential(nn.Dropout(), *block())

    report = train(tmp_path, nn.Sequential(nn.Linear(WIDTH, WIDTH), scaled_block(), scaled_block()))
    mask_and_output, block_input = 2 * NARROW, NARROW
    freed = {row["name"]: row["freed_bytes"] for row in report.checkpointing}
    assert freed == dict.fromkeys("12", 2 * WIDE + mask_and_output - block_input)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_frees_what_was_foretold(tmp_path, reentrant):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return self[2](checkpoint(self[1], self[0](x), use_reentrant=reentrant))

    sizes = kept(train(tmp_path, Checkpointed(block(), block(), block())))
    assert sizes[""] == pytest.approx(3 * (NARROW + 2 * WIDE) - 2 * WIDE, abs=NARROW)


def test_a_shared_storage_counts_for_the_first_layer_that_saves_it(tmp_path):
    sizes = kept(train(tmp_path, block(nn.ReLU)))
    assert (sizes["1"], sizes["2"]) == (WIDE, 0)


def test_micro_batches_are_not_added_up(tmp_path):
    assert kept(train(tmp_path, block(), micro_batches=3))["1"] == WIDE


def test_a_slice_of_a_data_set_counts_at_its_own_size(tmp_path):
    data = torch.randn(100 * BATCH, WIDTH)
    report = train(tmp_path, block(), batch=lambda: data[:BATCH])
    assert kept(report)["0"] == NARROW
    assert next(iter(report.memory))["other_bytes"] >= 99 * NARROW


def test_buffers_are_no_activations(tmp_path):
    batch_statistics = 2 * 4 * WIDTH
    assert kept(train(tmp_path, nn.Sequential(nn.BatchNorm1d(WIDTH))))["0"] == NARROW + batch_statistics


def test_the_users_saved_tensor_hooks_still_work_and_are_seen_through(tmp_path):
    unpacked = []

    def unpack(packed):
        unpacked.append(None)
        return packed.float()

    def halved():
        return torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach().half(), unpack)

    assert kept(train(tmp_path / "on", block(), around=halved))["1"] == WIDE / 2
    count = len(unpacked)
    train(tmp_path / "off", block(), around=halved, steps=0)
    assert len(unpacked) == 2 * count


def test_torch_func_and_sparse_gradients_are_unharmed(tmp_path):
    table = nn.Embedding(1000, WIDTH, sparse=True)
    optimizer = torch.optim.SGD(table.parameters(), lr=0.1)
    with stepscope.profile(tmp_path, skip=1, steps=2, memory=True):
        for _ in range(4):
            optimizer.zero_grad()
            rows = table(torch.arange(8))
            (rows * torch.func.grad(lambda x: x.square().sum())(rows.detach())).sum().backward()
            optimizer.step()
    report = stepscope.load(tmp_path)
    assert report.warnings == []
    assert next(iter(report.memory))["parameter_bytes"] == 4 * 1000 * WIDTH


def test_a_backend_with_no_addresses_gives_a_lower_bound_and_no_parts(tmp_path):
    [row] = train(tmp_path, block(), backend="autograd").memory
    assert (row["is_lower_bound"], row["parameter_bytes"], row["other_bytes"]) == (True, None, None)
    assert row["peak_bytes"] > 2 * WIDE


def test_without_the_option_nothing_is_claimed(tmp_path):
    report = train(tmp_path, block(), memory=False)
    assert set(kept(report).values()) == {None}
    assert (len(report.memory), len(report.checkpointing)) == (0, 0)
