from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from support.planted import BACKWARD_US, FORWARD_US, loader, mlp, rows
from support.training import record, train


class OnThreads(nn.DataParallel):
    """torch's own runs replicas on threads only with GPUs."""

    def forward(self, x):
        self.device_ids = [0, 1]
        with ThreadPoolExecutor(2) as threads:
            return torch.cat(list(threads.map(lambda part: replica(self.module)(part), x.chunk(2))))


def replica(module):
    made = module._replicate_for_data_parallel()
    made._modules = {name: replica(child) for name, child in module._modules.items()}
    made._parameters = dict(module._parameters)
    return made


def test_layers_of_replicas_are_their_originals(tmp_path, monkeypatch):
    from stepscope.record.patches.hook_state import hook_state
    from stepscope.record.patches.torch_private import profiler_options

    if not profiler_options(is_lean=False, all_threads=True):
        pytest.skip("this torch traces one thread only")
    monkeypatch.setattr(hook_state, "has_replicas", False)
    model = OnThreads(mlp())
    model.device_ids = [0, 1]
    report = record(tmp_path, lambda _: train(model, loader(12)))
    (slow,) = rows(report.layers, name="1")
    assert slow["calls"] == 2
    assert slow["forward_us"] >= 2 * FORWARD_US
    assert slow["backward_us"] >= 2 * BACKWARD_US
    assert report.stages[0]["forward_us"] >= FORWARD_US
