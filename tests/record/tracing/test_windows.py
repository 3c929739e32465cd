import gc
import gzip
import json
import mmap
import threading
import time
from decimal import Decimal

import pytest
import torch

import stepscope
from stepscope.record.recorder import Recorder
from stepscope.record.settings import Settings
from stepscope.record.tracing import budget, trace_file, windows
from stepscope.record.tracing.backends.kineto import KinetoBackend
from stepscope.record.tracing.options import Tracing
from stepscope.record.tracing.schedule import Action
from support.planted import assert_training, loader, mlp, numbers, traced
from support.servers import wait_for
from support.training import counts, learn, record, sgd, tensors, train


def step_spans(path):
    trace = json.loads(gzip.decompress(path.read_bytes()))
    names = [event["name"] for event in trace["traceEvents"] if event["name"].startswith("ProfilerStep#")]
    return trace["stepscope"]["steps"], [int(name.partition("#")[2]) for name in names]


def test_every_repeats_the_window(tmp_path):
    report = record(tmp_path, lambda _: train(mlp(), loader(9)), skip=1, every=4)
    assert traced(report) == [1, 2, 5, 6]
    assert numbers(report, "train", kind="disturbed") == [3, 5, 7]
    assert [step_spans(path) for path in sorted(tmp_path.glob("*/*/*.gz"))] == [([1, 2], [1, 2]), ([5, 6], [5, 6])]


@pytest.mark.parametrize("stacks", [False, True])
def test_torch_builds_no_events_of_its_own_unless_stacks_need_them(stacks):
    if not hasattr(torch._C._profiler._ExperimentalConfig, "trace_only"):
        pytest.skip("this torch always builds them")
    config = KinetoBackend(Settings(stacks=stacks), Tracing())._profiler.experimental_config
    assert bool(config and config.trace_only) != stacks


def test_the_step_clock_alone(tmp_path):
    report = record(tmp_path, lambda _: train(mlp(), loader(7)), steps=0)
    assert [row["kind"] for row in report.steps] == ["warmup"] * 2 + ["steady"] * 5
    assert not list(tmp_path.glob("*/*/*.gz"))


def test_a_window_goes_on_over_the_end_of_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_file, "_CHUNK_BYTES", 97)
    model = mlp()
    optimizer = sgd(model)
    report = record(tmp_path, lambda _: [train(model, loader(3), optimizer) for _ in range(2)])
    assert traced(report) == [2, 3]
    assert [step_spans(path) for path in tmp_path.glob("*/*/*.gz")] == [([2, 3], [2, 3])]


def test_our_pauses_are_in_no_step(tmp_path, monkeypatch):
    export = KinetoBackend.export
    monkeypatch.setattr(KinetoBackend, "export", lambda *args: (time.sleep(2), export(*args)))
    report = record(tmp_path, lambda _: train(mlp(), tensors(6)))
    assert traced(report) == [2, 3]
    assert max(row["duration_us"] for row in report.steps[2:]) < 2e6


def test_steps_fed_by_a_queue_that_filled_in_our_pause_are_disturbed(tmp_path):
    batches = torch.utils.data.DataLoader(torch.ones(60, 8), 2, num_workers=1, prefetch_factor=3)
    report = record(tmp_path, lambda _: train(mlp(), batches))
    assert numbers(report, "train", kind="disturbed")[:5] == [2, 3, 4, 5, 6]
    assert report.steps[-1]["kind"] == "steady"


def test_a_window_that_outgrows_its_budget_closes_early(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "BUDGET_BYTES", 1_000_000)
    model = mlp()
    optimizer = sgd(model)

    def loop(_):
        for x in loader(8):
            learn(model, optimizer, x)
            for _ in range(3000):
                x[0, 0]

    gc.collect()  # What other tests left would offset the tracer's memory.
    report = record(tmp_path, loop, steps=5)
    assert traced(report)[0] == 2
    assert len(traced(report)) < 5
    assert any("closed early" in warning for warning in report.warnings)


def test_a_plan_that_never_ends_stops_at_the_disk_budget(tmp_path):
    files = []
    tracing = Tracing(lambda _: Action.TRACE_LAST, on_window=lambda _, path: files.append(path), disk_budget_bytes=1)
    recorder = Recorder(Settings(out=str(tmp_path)), tracing).attach()
    train(mlp(), loader(4))
    recorder.close()
    report = stepscope.load(recorder.run_folder)
    assert traced(report) == [0]
    assert files == list(tmp_path.glob("*/*/*.gz"))
    assert any("disk" in warning for warning in report.warnings)


def test_a_rank_that_does_not_trace_marks_the_same_steps(tmp_path):
    report = record(tmp_path, lambda _: train(mlp(), loader(7)), ranks="1")
    assert (traced(report), numbers(report, "train", kind="disturbed")) == ([], [2, 3, 4])


@pytest.mark.parametrize("at_step", [1, 3])
def test_we_step_aside_for_the_programs_own_profiler(tmp_path, at_step):
    model = mlp()
    optimizer = sgd(model)
    own = torch.profiler.profile()

    def loop(_):
        for index, x in enumerate(loader(6)):
            if index == at_step:
                own.start()
            learn(model, optimizer, x)
        own.stop()

    report = record(tmp_path, loop)
    assert sum(event.name == "Optimizer.step#SGD.step" for event in own.events()) == 6 - at_step
    assert (counts(report), traced(report)) == ({"train": 6}, [2] if at_step == 3 else [])
    assert any("profiler of its own" in warning for warning in report.warnings)


def test_an_annotation_of_the_users_may_span_two_windows(tmp_path):
    model = mlp()
    optimizer = sgd(model)

    def loop(_):
        batches = iter(loader(7))
        for _ in range(2):
            learn(model, optimizer, next(batches))
        with torch.profiler.record_function("long"):
            for _ in range(3):
                learn(model, optimizer, next(batches))

    report = record(tmp_path, loop, skip=1, every=2)
    assert traced(report) == [1, 2, 3, 4]
    assert [row["calls"] for row in report.sql("select count(*) as calls from spans where name = 'long'")] == [1]


def test_a_profiler_that_is_switched_off_is_none(tmp_path):
    def loop(_):
        with torch.autograd.profiler.emit_nvtx(enabled=False):
            train(mlp(), loader(5))

    report = record(tmp_path, loop)
    assert (traced(report), report.warnings) == ([2, 3], [])


def test_a_window_is_written_when_its_thread_ends(tmp_path):
    def loop(_):
        trainer = threading.Thread(target=train, args=[mlp(), tensors(4)])
        trainer.start()
        trainer.join()

    report = record(tmp_path, loop, steps=5)
    assert (counts(report), traced(report), report.warnings) == ({"train": 4}, [2, 3], [])
    assert_training(report, 4, layer="1")


def test_a_window_closes_when_steps_stop_and_no_call_of_ours_comes(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_LONG_IDLE_NS", 1_000_000_000)

    def loop(_):
        train(mlp(), tensors(4))
        wait_for(lambda: not torch.autograd._profiler_enabled())

    report = record(tmp_path, loop, steps=5)
    assert (counts(report), traced(report)) == ({"train": 4}, [2, 3])
    assert max(row["duration_us"] for row in report.steps[2:]) < 1e6


def test_a_step_that_the_machine_has_no_memory_to_trace_is_not_traced(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "BUDGET_BYTES", 1_000_000)
    monkeypatch.setattr(budget.machine, "free_bytes", lambda: 8_000_000)
    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(100)))
    report = record(tmp_path, lambda _: train(model, loader(6)))
    assert (counts(report), traced(report)) == ({"train": 6}, [])
    (warning,) = report.warnings
    assert "would take about 5." in warning


def test_a_traced_steps_span_holds_its_phases_and_no_mark_is_left_in_the_file(tmp_path):
    record(tmp_path, lambda _: train(mlp(), loader(5)))
    (path,) = tmp_path.glob("*/*/*.gz")
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
    assert not [event for event in events if event["name"].startswith("stepscope:mark")]
    for step in (event for event in events if event["name"].startswith("ProfilerStep#")):
        inside = (each for each in events if step["ts"] <= each["ts"] <= step["ts"] + step["dur"] - each.get("dur", 0))
        phases = {each["name"] for each in inside if each["name"].startswith("phase:")}
        assert phases == {"phase:data", "phase:forward", "phase:backward", "phase:optimizer"}


def test_a_window_closes_early_when_resident_memory_grows_outside_the_heap(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "BUDGET_BYTES", 100_000_000)
    model, held = mlp(), []
    optimizer = sgd(model)

    def loop(_):
        for x in tensors(8):
            held.append(mmap.mmap(-1, 60_000_000))
            held[-1].write(bytes(60_000_000))
            learn(model, optimizer, x)

    report = record(tmp_path, loop, steps=5)
    assert len(traced(report)) in (1, 2)
    assert "closed early" in report.warnings[0]
