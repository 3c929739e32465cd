"""The GPU's side of the step clock, on a simulated queue, and on a real GPU where there is one."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import stepscope
from stepscope.record.steps import device_clock
from support.planted import loader
from support.training import counts, record, train


class Queue:
    """A device on which only `launch` takes time, and which runs `lag` events behind the host."""

    def __init__(self, lag):
        self.now_ms, self.recorded, self.lag, self.capturing = 0.0, 0, lag, False
        self.side_ms = None  # While an idle side stream is current.

    def launch(self, ms):
        self.now_ms += ms

    def record(self):
        assert not self.capturing
        self.recorded += 1
        return Event(self)

    def is_capturing(self):
        return self.capturing

    def memory_bytes(self):
        return 1234


class Event:
    def __init__(self, queue):
        self.queue, self.number, self.ms = queue, queue.recorded, queue.side_ms or queue.now_ms

    def query(self):
        assert not self.queue.capturing
        return self.number <= self.queue.recorded - self.queue.lag

    def elapsed_time(self, later):
        assert self.query() and later.query()
        return later.ms - self.ms


@pytest.fixture
def queue(monkeypatch):
    queue = Queue(lag=20)
    monkeypatch.setattr(device_clock, "events_of", lambda _: queue)
    monkeypatch.setattr(device_clock, "_LAST_WAIT_S", 0.01)
    monkeypatch.setattr(device_clock, "_LONGEST_DRAIN_S", 0.01)
    return queue


def model_on(queue):
    model = nn.Linear(8, 8)
    model.register_forward_hook(lambda *_: queue.launch(3000))
    model.weight.register_hook(lambda _: queue.launch(5000))
    return model


def test_phases_are_those_that_the_device_felt(tmp_path, queue):
    def loop(_):
        train(model_on(queue), loader(8))
        queue.lag = 0

    report = record(tmp_path, loop)
    assert counts(report) == {"train": 8}
    for row in report.steps[1:]:
        assert (row["data_us"], row["forward_us"], row["backward_us"], row["duration_us"]) == (0, 3e6, 5e6, 8e6)
        assert row["host_data_us"] >= 1000
    assert report.warnings == []


def test_a_device_that_hangs_costs_only_the_last_device_times(tmp_path, queue):
    report = record(tmp_path, lambda _: train(model_on(queue), loader(8)), steps=0)
    assert counts(report) == {"train": 8}
    assert report.steps[2]["forward_us"] == 3e6
    assert report.steps[7]["forward_us"] == report.steps[7]["host_forward_us"]


def test_no_event_is_touched_while_a_graph_is_captured(tmp_path, queue):
    model = model_on(queue)

    def loop(_):
        train(model, loader(3))
        queue.capturing = True
        train(model, loader(1))
        queue.capturing, queue.lag = False, 0
        train(model, loader(3))

    report = record(tmp_path, loop, steps=0)
    assert (counts(report), report.warnings) == ({"train": 6}, [])


def test_a_fetch_on_a_side_stream_adds_nothing_to_the_step(tmp_path, queue):
    def prefetched():
        batches = iter(loader(8))
        for _ in range(8):
            queue.side_ms = max(queue.now_ms - 6000, 0)
            batch = next(batches)
            queue.side_ms = None
            yield batch
        queue.lag = 0

    report = record(tmp_path, lambda _: train(model_on(queue), prefetched()), steps=0)
    assert [row["duration_us"] for row in report.steps[2:7]] == [8e6] * 5


def test_a_device_that_never_finishes_costs_the_open_window_and_no_step(tmp_path):
    """In a process of its own, whose exit must be clean."""
    code = f"""
import runpy, stepscope
own = runpy.run_path({__file__!r})
queue, device_clock = own["Queue"](lag=20), own["device_clock"]
device_clock.events_of, device_clock._LONGEST_DRAIN_S, device_clock._LAST_WAIT_S = lambda _: queue, 0.01, 0.01
with stepscope.profile({str(tmp_path)!r}):
    own["train"](own["model_on"](queue), own["loader"](8))
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
    report = stepscope.load(tmp_path)
    assert counts(report) == {"train": 8}
    assert any("the open window is lost" in warning for warning in report.warnings)


def test_an_allocator_that_keeps_no_figures_gives_null(monkeypatch):
    def refuse(_):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")

    monkeypatch.setattr(torch.cuda, "memory_allocated", refuse)
    assert device_clock.CudaEvents(torch.device("cuda")).memory_bytes() is None
