import gc

import pytest
import torch
from gpu.loops import batches, record, rows, train
from torch import nn

import stepscope

WIDTH, BATCH = 256, 512


def test_the_peak_is_split_by_what_holds_it(tmp_path, device):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh()).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    data = [torch.ones(BATCH, WIDTH, device=device)] * 5
    if device == "cuda":
        gc.collect()  # Else what earlier tests left would be in torch's peak alone.
        torch.cuda.reset_peak_memory_stats()
    report = record(tmp_path, lambda _: train(model, data, optimizer), memory=True)
    (peak,) = rows(report.memory, device=str(data[0].device))
    assert peak["parameter_bytes"] == peak["optimizer_bytes"] == 4 * WIDTH * WIDTH
    assert not peak["is_lower_bound"]
    if device == "cuda":
        assert peak["peak_bytes"] == pytest.approx(torch.cuda.max_memory_allocated(), rel=0.05)
    (tanh,) = rows(report.layers, name="1")
    if hasattr(torch._C._autograd.SavedTensor, "data"):
        assert (tanh["activation_bytes"], report.warnings) == (4 * BATCH * WIDTH, [])
    else:
        assert tanh["activation_bytes"] is None
        assert ["keep for backward" in warning for warning in report.warnings] == [True]


class Greedy(nn.Module):
    asks_for = 1

    def forward(self, x):
        x.new_empty(self.asks_for)
        return x


def test_running_out_of_memory_names_the_layer_and_the_device(tmp_path, device):
    model, data = nn.Sequential(nn.Linear(8, 8), Greedy()).to(device), batches(3, device)
    with stepscope.profile(tmp_path, steps=0):
        train(model, data)
        model[1].asks_for = 1 << 55
        with pytest.raises(RuntimeError, match="allocate"):
            train(model, data)
    (row,) = stepscope.load(tmp_path).out_of_memory
    assert (row["step"], row["layer"], row["device"]) == (3, "1", str(data[0].device))
