"""What a window asks of CUDA. torch's answers are stood in for, and tests/gpu has the same on a device."""

import os
from contextlib import contextmanager

import pytest
import torch
from torch.profiler import ProfilerActivity

from stepscope.record.patches import cuda
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.settings import Settings
from stepscope.record.tracing.backends.kineto import KinetoBackend
from stepscope.record.tracing.options import Tracing


def backend(monkeypatch, toolkit, has_graphs):
    monkeypatch.setattr(torch.version, "cuda", toolkit)
    monkeypatch.setattr(hook_state, "has_cuda_graphs", has_graphs)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.delenv("TEARDOWN_CUPTI", raising=False)
    return KinetoBackend(Settings(), Tracing(activities=(ProfilerActivity.CPU, ProfilerActivity.CUDA)))


@pytest.mark.parametrize(
    ("toolkit", "has_graphs", "is_mid_run", "asked"),
    [("12.8", False, True, "1"), ("12.4", False, True, None), ("13.0", True, True, None), ("12.8", False, False, None)],
)
def test_cupti_detaches_only_where_that_is_safe(monkeypatch, toolkit, has_graphs, is_mid_run, asked):
    made, seen = backend(monkeypatch, toolkit, has_graphs), []
    made.is_mid_run, made._profiler.stop = is_mid_run, lambda: seen.append(os.environ.get("TEARDOWN_CUPTI"))
    made.stop()
    assert (seen, os.environ.get("TEARDOWN_CUPTI")) == ([asked], None)


@pytest.mark.parametrize(("toolkit", "has_graphs", "traces"), [("11.8", True, False), ("11.8", False, True)])
def test_graphs_are_not_traced_on_cuda_11(monkeypatch, toolkit, has_graphs, traces):
    made = backend(monkeypatch, toolkit, has_graphs)
    assert (ProfilerActivity.CUDA in made._profiler.activities, made.shortfall is None) == (traces, traces)
    assert made.is_host_only != traces


def test_a_tracer_waits_for_the_devices_in_use_and_no_other(monkeypatch):
    @contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    current, waited = [0], []
    monkeypatch.setattr(cuda, "devices_in_use", lambda: [1, 3])
    for name, stand_in in {
        "synchronize": waited.append,
        "device": device,
        "current_device": lambda: current[-1],
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    with cuda.on_a_device_in_use():
        assert (waited, current[-1]) == ([1, 3], 1)
