import gc
import weakref

import pytest
import torch
from torch import nn

import stepscope
from stepscope.record.patches.torch_private import can_see_saved_tensors

TOO_MANY = 1 << 58


class Greedy(nn.Module):
    """From its fourth call on, it asks for more than any machine can address."""

    def __init__(self, in_backward=False):
        super().__init__()
        self.calls, self.in_backward = 0, in_backward

    def forward(self, x):
        self.calls += 1
        if self.calls > 3 and self.in_backward:
            x.register_hook(lambda grad: torch.empty(TOO_MANY))
        elif self.calls > 3:
            torch.empty(TOO_MANY)
        return x


def train(layer, steps=5, catch=()):
    model = nn.Sequential(nn.Linear(8, 1000), nn.Tanh(), layer)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        try:
            model(torch.randn(10_000, 8)).sum().backward()
        except catch:
            continue
        optimizer.step()


def explanations(out):
    return list(stepscope.load(out).out_of_memory)


def test_the_layer_and_the_holders_are_named_and_the_error_goes_on_unchanged(tmp_path, capfd):
    with pytest.raises(RuntimeError) as plain:
        train(Greedy())
    expected = type(plain.value), plain.value.args
    del plain
    with pytest.raises(RuntimeError) as profiled, stepscope.profile(tmp_path, steps=0):
        train(Greedy())
    assert (type(profiled.value), profiled.value.args) == expected
    assert profiled.value.__context__ is None

    [row] = explanations(tmp_path)
    assert [row[key] for key in ("stage", "step", "layer", "file", "device")] == ["train", 3, "2", __file__, "cpu"]
    assert (row["asked_bytes"], row["reserved_bytes"]) == (4 * TOO_MANY, None)
    report = stepscope.load(tmp_path)
    held = {each["name"]: each for each in report.held_memory}
    assert [held["0"][f"{role}_bytes"] for role in ("parameter", "gradient")] == [36_000, 36_000]
    assert held["0"]["optimizer_bytes"] == 2 * 36_000 + 8
    if can_see_saved_tensors:
        assert (held["0"]["activation_bytes"], held[""]["activation_bytes"]) == (320_000, 40_320_000)
    assert "Out of memory in train step 3, in forward, in layer 2" in capfd.readouterr().err
    assert "Out of memory in train step 3, in forward, in layer 2 of Sequential." in repr(report)


@pytest.mark.skipif(not can_see_saved_tensors, reason="this torch does not show what a node keeps")
def test_what_lies_between_two_weights_is_of_the_layer_that_holds_both(tmp_path):
    def block(width):
        return nn.Sequential(nn.Linear(8, width), nn.Tanh(), nn.Linear(width, 8))

    with pytest.raises(RuntimeError), stepscope.profile(tmp_path, steps=0):
        model = nn.Sequential(block(10), block(1000), Greedy())
        for _ in range(4):
            model(torch.randn(100, 8)).sum().backward()
    held = {row["name"]: row["activation_bytes"] for row in stepscope.load(tmp_path).held_memory}
    assert (held["0"], held["1"]) == (400 * (8 + 10), 400 * (8 + 1000))


def test_an_error_in_backward_names_the_pass(tmp_path):
    with pytest.raises(RuntimeError), stepscope.profile(tmp_path, steps=0):
        train(Greedy(in_backward=True))
    assert [row["phase"] for row in explanations(tmp_path)] == ["backward"]


def test_errors_that_the_program_catches_are_explained_only_a_few_times(tmp_path):
    with stepscope.profile(tmp_path, steps=0):
        train(Greedy(), steps=12, catch=RuntimeError)
    assert 1 <= len(explanations(tmp_path)) <= 3


def test_a_program_that_catches_the_error_gets_its_memory_back_at_once(tmp_path):
    layer, activations = Greedy(), []
    layer.register_forward_pre_hook(lambda _, inputs: activations.append(weakref.ref(inputs[0])))
    gc.disable()
    try:
        with stepscope.profile(tmp_path, steps=0):
            train(layer, steps=4, catch=RuntimeError)
            assert [alive() for alive in activations] == [None] * 4
    finally:
        gc.enable()
    assert len(explanations(tmp_path)) == 1


def test_another_error_is_not_taken_for_one(tmp_path):
    with pytest.raises(RuntimeError, match="shapes"), stepscope.profile(tmp_path, steps=0):
        train(nn.Identity(), steps=1)
        train(nn.Linear(3, 3))
    assert explanations(tmp_path) == []
