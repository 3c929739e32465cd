"""Made-up allocations with one right answer. Real training is in tests/record/test_memory_notes.py."""

import gzip
import json

import pytest

from stepscope.analysis.memory.peaks import memory_curve_rows, memory_rows
from stepscope.analysis.recording import Recording
from stepscope.analysis.time.steps import steps_from_windows
from stepscope.link.link import link
from stepscope.read.kineto.reader import read_trace
from support.evidence import window
from support.shared import REAL, needs_shared
from support.traces import AUTOGRAD, MAIN, TraceBuilder


def recorded(trace):
    windows = [link(trace)]
    return Recording(0, {}, [], steps_from_windows(0, windows), windows)


def sight(trace, time_us, role, device, blocks, **more):
    memory = trace.header["stepscope"].setdefault("memory", {"sightings": [], "sees_activations": True})
    where = {"addresses": list(blocks), "sizes": list(blocks.values())}
    memory["sightings"].append({"time_ns": 1000 * time_us, "role": role, "device": device, **where, **more})


def split(row):
    return row.parameter_bytes, row.gradient_bytes, row.optimizer_bytes, row.activation_bytes, row.other_bytes


@pytest.fixture
def on_gpu():
    """Address 30 is an old gradient, then an activation, then a new gradient. The peak is at 150."""
    trace = window(forward=100, backward=100, optimizer=100)
    total = 1000 + 2000 + 100 + 7
    for time, change, address in [(5, -100, 30), (20, 400, 30), (40, 50, 40), (120, 100, 50), (150, 900, 60)]:
        total += change
        trace.memory(time, change, address=address, allocated=total, device=1)
    for time, change, address in [(160, -400, 30), (170, 100, 30), (180, -900, 60)]:
        total += change
        trace.memory(time, change, address=address, allocated=total, device=1)
    sight(trace, 0, "gradient", "cuda:1", {30: 100})
    sight(trace, 100, "activation", "cuda:1", {30: 400}, sequences=[1])
    sight(trace, 200, "gradient", "cuda:1", {30: 100, 50: 100})
    sight(trace, 400, "parameter", "cuda:1", {10: 1000})
    sight(trace, 400, "optimizer", "cuda:1", {20: 2000})
    return trace


def test_a_devices_peak_is_split_by_what_each_block_was_then(on_gpu, tmp_path):
    [row] = memory_rows(recorded(on_gpu.read(tmp_path)))
    assert (row.device, row.peak_bytes, split(row)) == ("cuda:1", 4457, (1000, 100, 2000, 400, 957))
    assert (row.stage, row.step, row.phase, row.is_lower_bound) == ("train", 5, "backward", False)


def test_activations_that_could_not_be_seen_are_null(on_gpu, tmp_path):
    on_gpu.header["stepscope"]["memory"]["sees_activations"] = False
    [row] = memory_rows(recorded(on_gpu.read(tmp_path)))
    assert split(row) == (1000, 100, 2000, None, 1357)


def test_the_host_counts_old_blocks_and_ignores_its_allocators_stale_total(tmp_path):
    trace = window(forward=100, backward=100)
    trace.memory(10, -5000, address=70, allocated=9000)
    trace.memory(20, 300, address=80, allocated=9300)
    trace.memory(30, -300, address=80, allocated=9000)
    sight(trace, 400, "parameter", "cpu", {10: 1000})
    sight(trace, 400, "other", "cpu", {10: 1000, 20: 64})
    [row] = memory_rows(recorded(trace.read(tmp_path)))
    assert (row.device, row.peak_bytes, split(row)) == ("cpu", 1364, (1000, 0, 0, 0, 364))


def test_each_batch_from_a_worker_counts_only_for_its_own_step(tmp_path):
    trace = window(forward=100)
    trace.step(6, 100, 100)
    trace.header["stepscope"]["steps"].append(6)
    for start, batch in ((0, 500), (100, 600)):
        trace.memory(start + 10, 30, address=80)
        trace.memory(start + 90, -30, address=80)
        sight(trace, start + 50, "activation", "cpu", {batch: 1000}, sequences=[start])
    [row] = memory_rows(recorded(trace.read(tmp_path)))
    assert (row.peak_bytes, row.activation_bytes) == (1030, 1000)


def test_old_events_give_a_lower_bound_and_no_split(tmp_path):
    trace = TraceBuilder()
    trace.step(1, 0, 100)
    for time, change in [(10, -200), (20, 500), (30, 100), (40, -400)]:
        trace.memory(time, change, device=0)
        trace.events[-1]["args"] = {"Device Type": 1, "Device Id": 0, "Bytes": change}
    [row] = memory_rows(recorded(trace.read(tmp_path)))
    assert (row.device, row.peak_bytes, row.is_lower_bound, split(row)) == ("cuda:0", 600, True, (None,) * 5)


def test_a_thinned_curve_keeps_its_peak_and_its_trough(tmp_path):
    trace = TraceBuilder()
    trace.step(1, 0, 5000)
    for time in range(5000):
        trace.memory(time, 1, address=time, allocated={1234: 9000, 3001: 5}.get(time, 100 + time % 7), device=0)
    curve = memory_curve_rows(recorded(trace.read(tmp_path)))
    assert len(curve) < 800
    assert {(1234, 9000), (3001, 5)} <= {(point.time_us, point.bytes) for point in curve}
    assert [point.time_us for point in curve] == sorted(point.time_us for point in curve)


def test_a_trace_with_no_steps_has_a_peak_too(tmp_path):
    trace = TraceBuilder()
    trace.operator("aten::empty", 0, 10)
    trace.memory(5, 64, address=8)
    recording = recorded(trace.read(tmp_path))
    [row] = memory_rows(recording)
    assert (row.peak_bytes, row.step, row.phase, row.is_lower_bound) == (64, None, None, True)
    assert [point.bytes for point in memory_curve_rows(recording)] == [64]


@needs_shared
def test_a_real_gpu_trace_peaks_at_its_allocators_highest_total():
    [path] = (REAL / "h100-qwen-stacks").glob("*.gz")
    events = [event["args"] for event in json.load(gzip.open(path))["traceEvents"] if event["name"] == "[memory]"]  # noqa: SIM115
    row = memory_rows(recorded(read_trace(str(path))))[0]
    assert row.peak_bytes == max(event["Total Allocated"] for event in events if event["Device Type"] == 1)
    assert not row.is_lower_bound


def test_a_gpu_trace_from_elsewhere_peaks_at_its_allocators_highest_total(tmp_path):
    trace = TraceBuilder()
    total = 7000  # Held since before the trace, so adding up the changes falls short.
    for step, activation in enumerate([300, 900, 500]):
        at = 100 * step
        trace.step(step + 1, at, 100)
        trace.memory(at + 5, 50_000, address=90, allocated=50_000)  # The host holds more than the device.
        trace.memory(at + 95, -50_000, address=90, allocated=0)
        for time, change, address in [(10, activation, 10), (60, 200, 20), (70, -activation, 10), (80, -200, 20)]:
            total += change
            trace.memory(
                at + time, change, address=address, allocated=total, device=0, tid=AUTOGRAD if time > 50 else MAIN
            )
    trace.events.sort(key=lambda event: event["tid"])  # Kineto writes thread by thread.
    row = memory_rows(recorded(trace.read(tmp_path)))[0]
    assert (row.device, row.peak_bytes, row.step, row.is_lower_bound) == ("cuda:0", 7000 + 900 + 200, 2, False)


def test_a_phase_that_allocates_nothing_is_on_the_curve_and_the_curve_ends_with_its_step(tmp_path):
    trace = window(forward=100, backward=100, optimizer=100)
    for time, change, total in ((0, 400, 400), (120, 100, 500), (150, -400, 100)):
        trace.memory(time, change, address=abs(change), allocated=total, device=0)
    assert [
        (round(row.time_us), row.bytes, row.phase) for row in memory_curve_rows(recorded(trace.read(tmp_path)))
    ] == [
        *((0, 400, "forward"), (100, 400, "backward"), (120, 500, "backward"), (150, 100, "backward")),
        *((200, 100, "optimizer"), (300, 100, "optimizer")),
    ]
