"""The set-ups in which Lightning's own profiler goes wrong, and the others that its trainer allows."""

import copy
import gc
import pickle
import sys
import time

import lightning
import pytest
import torch
from torch.profiler import schedule
from torch.utils.data import DataLoader, IterableDataset

import stepscope
from stepscope.integrations.lightning import PyTorchProfiler
from stepscope.record.system.threads import Repeater
from support.planted import BATCH, DATA_US, FORWARD_US, assert_training, collate, loader, numbers, rows, traced
from support.tasks import Task, trainer
from support.threads import thread_stacks

LONG_S = 0.2


def fit(out, *loaders, task=None, profiler=None, **options):
    trainer(PyTorchProfiler(out, **profiler or {}), **options).fit(Task() if task is None else task, *loaders)
    return stepscope.load(out)


def windows(out):
    return sorted(path.name.partition(".")[0] for path in out.rglob("*.pt.trace.json.gz"))


class Stream(IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(torch.ones(self.batches * BATCH, 8))


def stream(batches):
    return DataLoader(Stream(batches), BATCH, collate_fn=collate)


def test_a_step_holds_one_batch_from_its_fetch_to_its_update(tmp_path):
    def slow_collate(indices):
        time.sleep(LONG_S * (indices == [7]))
        return torch.ones(BATCH, 8)

    class SlowOnce(Task):
        def training_step(self, x, index):
            loss = super().training_step(x, index)
            if index == 7:
                time.sleep(LONG_S)
                loss.register_hook(lambda _: time.sleep(LONG_S))
            return loss

    report = fit(tmp_path, DataLoader(range(12), collate_fn=slow_collate), task=SlowOnce())
    (step,) = rows(report.steps, step=7)
    assert min(step["data_us"], step["forward_us"], step["backward_us"]) >= LONG_S * 1e6


def test_each_stage_of_a_fit_numbers_its_own_steps(tmp_path):
    report = fit(tmp_path, loader(12), loader(3))
    assert [(row["stage"], row["step"]) for row in report.steps] == [
        *(("sanity_check", step) for step in range(2)),
        *(("train", step) for step in range(12)),
        *(("validate", step) for step in range(3)),
    ]
    assert_training(report, 12)
    assert all(row["data_us"] >= DATA_US and row["samples"] == BATCH for row in report.steps)
    assert {row["model"] for row in report.layers if row["name"] is not None} == {"Task"}


def test_a_short_validation_does_not_have_all_of_training_traced(tmp_path):
    report = fit(tmp_path, loader(200), loader(2), profiler={"auto_trace": False})
    assert (traced(report), traced(report, "validate")) == ([5, 6, 7, 8, 9], [0, 1])


@pytest.mark.parametrize(
    ("plan", "steps", "files"),
    [
        (schedule(wait=1, warmup=1, active=2, repeat=2), [2, 3, 6, 7], 2),
        (schedule(wait=1, warmup=1, active=2), [2, 3, 6, 7, 10, 11], 3),
        (schedule(skip_first=3, wait=0, warmup=1, active=4, repeat=1), [4, 5, 6, 7], 1),
        (None, list(range(12)), 1),
    ],
)
def test_a_schedule_traces_the_steps_that_it_names_across_epochs(tmp_path, plan, steps, files):
    report = fit(tmp_path, loader(6), profiler={"schedule": plan}, max_epochs=2)
    assert traced(report) == steps
    assert len(windows(tmp_path)) == files


@pytest.mark.parametrize(
    ("batches", "options", "steps"),
    [(3, {}, [0, 1, 2]), (50, {"max_steps": 7}, [4, 5, 6]), (2, {"max_epochs": 3}, [3, 4, 5])],
)
def test_a_window_moves_earlier_in_a_stage_that_is_too_short(tmp_path, batches, options, steps):
    report = fit(tmp_path, loader(batches), profiler={"schedule": schedule(wait=5, warmup=1, active=3)}, **options)
    assert traced(report) == steps
    assert any("earlier" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"max_epochs": 4}, 8),
        ({"max_epochs": 2}, 4),
        ({"max_epochs": 5, "check_val_every_n_epoch": 2}, 4),
        ({"max_epochs": 2, "val_check_interval": 3}, 4),
        ({"max_epochs": -1, "max_steps": 7, "val_check_interval": 2}, 6),
        ({"max_epochs": 3, "val_check_interval": 5, "check_val_every_n_epoch": None}, 4),
    ],
)
def test_validations_of_one_fit_share_one_schedule(tmp_path, options, count):
    plan = {"schedule": schedule(wait=4, warmup=1, active=2, repeat=1)}
    report = fit(tmp_path, loader(4), loader(2), profiler=plan, num_sanity_val_steps=0, **options)
    assert numbers(report, "validate") == list(range(count))
    assert traced(report, "validate") == [min(count, 7) - 2, min(count, 7) - 1]


@pytest.mark.parametrize("batches", [4, 8])
def test_a_step_is_a_whole_update(tmp_path, batches):
    report = fit(tmp_path, loader(6 * batches), accumulate_grad_batches=batches)
    assert_training(report, 6, batches)
    assert {row["samples"] for row in report.steps} == {batches * BATCH}
    (updates,) = rows(report.operators, name="aten::add_", stage="train")
    assert updates["calls"] == 5 * 4 * batches  # Each of 4 parameters: its gradients' sums, then one update.


def test_validation_in_the_middle_of_a_window_and_of_an_update_stays_apart(tmp_path):
    class SlowValidation(Task):
        def on_train_start(self):
            self.training_s = -time.perf_counter()

        def on_validation_start(self):
            self.training_s += time.perf_counter()
            time.sleep(LONG_S)

        def on_validation_end(self):
            self.training_s -= time.perf_counter()

        def on_train_end(self):
            self.training_s += time.perf_counter()

        def validation_step(self, x, index):
            return self.net(x).cumsum(0)

    options = {"accumulate_grad_batches": 2, "val_check_interval": 3, "num_sanity_val_steps": 0}
    task = SlowValidation()
    report = fit(tmp_path, loader(20), loader(2), task=task, profiler={"skip": 2}, **options)
    assert_training(report, 10, batches=2)
    assert numbers(report, "validate") == list(range(12))
    assert sum(row["duration_us"] for row in rows(report.steps, stage="train")) <= task.training_s * 1e6
    assert [row["stage"] for row in rows(report.operators, name="aten::cumsum")] == ["validate"]


def test_fast_dev_run_traces_each_stage_apart(tmp_path):
    report = fit(tmp_path, loader(9), loader(9), fast_dev_run=True)
    assert [(row["stage"], row["traced"]) for row in report.steps] == [("train", True), ("validate", True)]
    assert len(windows(tmp_path)) == 2
    assert_training(report, 1)


def test_each_call_of_the_trainer_starts_the_schedule_afresh_in_one_run(tmp_path):
    run, task = trainer(PyTorchProfiler(tmp_path, schedule=schedule(wait=0, warmup=1, active=2, repeat=1))), Task()
    run.fit(task, loader(4))
    task.net(torch.ones(1, 8))  # Between calls, nothing is recorded.
    for call in (run.validate, run.test, run.predict, run.test):
        call(task, loader(4))
    report = stepscope.load(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    assert len(report.steps) == 20
    assert [traced(report, stage) for stage in ("train", "validate", "predict")] == [[1, 2]] * 3
    assert traced(report, "test") == [1, 2, 5, 6]
    assert all(row["forward_us"] >= FORWARD_US for row in rows(report.layers, name="net.1"))


def test_several_validation_loaders_and_streams(tmp_path):
    report = fit(tmp_path, stream(6), [stream(3), loader(2)], max_epochs=2, num_sanity_val_steps=1)
    assert_training(report, 12)
    assert (numbers(report, "sanity_check"), numbers(report, "validate")) == ([0, 1], list(range(10)))


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_manual_optimisation_with_two_optimizers_and_its_own_accumulation(tmp_path, is_wrapped):
    class Manual(Task):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, x, index):
            self.manual_backward(super().training_step(x, index))
            for optimizer in self.optimizers(use_pl_optimizer=is_wrapped) if index % 2 else ():
                optimizer.step()
                optimizer.zero_grad()

        def configure_optimizers(self):
            return [torch.optim.SGD(self.net[index].parameters(), lr=0.01) for index in (0, 2)]

    assert_training(fit(tmp_path, loader(20), task=Manual()), 10, batches=2)


def test_a_step_that_fetches_for_itself(tmp_path):
    class Fetching(Task):
        def training_step(self, dataloader_iter):
            return super().training_step(*next(dataloader_iter)[:2])

    report = fit(tmp_path, loader(10), task=Fetching())
    assert_training(report, 10)
    assert all(row["data_us"] >= DATA_US for row in report.steps)


def test_resuming_counts_only_the_steps_that_are_left(tmp_path):
    first = trainer(None, max_epochs=3)
    first.fit(Task(), loader(4))
    first.save_checkpoint(tmp_path / "last.ckpt")
    trainer(PyTorchProfiler(tmp_path / "out"), max_epochs=4).fit(Task(), loader(4), ckpt_path=tmp_path / "last.ckpt")
    report = stepscope.load(tmp_path / "out")
    assert_training(report, 4)
    assert traced(report) == [0, 1, 2, 3]


def test_a_callbacks_own_loop_between_epochs_is_in_no_step(tmp_path):
    class Probing(lightning.Callback):
        def on_train_epoch_end(self, *_):
            trainer(None).fit(Task(), loader(3))

    report = fit(tmp_path, loader(4), callbacks=Probing(), max_epochs=2)
    assert_training(report, 8)
    assert {row["samples"] for row in report.steps} == {BATCH}


def test_a_hook_inside_the_optimizers_closure_is_not_the_optimizer(tmp_path):
    class Watching(lightning.Callback):
        def on_after_backward(self, trainer, _):
            time.sleep(LONG_S * (trainer.global_step == 2))

    (step,) = rows(fit(tmp_path, loader(4), callbacks=Watching()).steps, step=2)
    assert step["other_us"] >= LONG_S * 1e6


@pytest.mark.parametrize(("whole", "layer"), [(False, "net"), (True, "")])
def test_compiled_code_keeps_its_one_graph_and_has_a_name(tmp_path, whole, layer):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    class Annotated(Task):
        def training_step(self, x, index):
            with profiler.profile("block"):
                return super().training_step(x, index)

    profiler, task = PyTorchProfiler(tmp_path), Annotated()
    task.net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8))
    torch.compiler.reset()
    if whole:
        task = torch.compile(task, backend=backend, fullgraph=True)
    else:
        task.net = torch.compile(task.net, backend=backend, fullgraph=True)
    trainer(profiler).fit(task, loader(11))
    report = stepscope.load(tmp_path)
    assert len(graphs) == 1
    assert traced(report) == [5, 6, 7, 8, 9]
    (row,) = rows(report.layers, model="Annotated", name=layer)
    assert row["forward_us"] > 0
    assert row["backward_us"] > 0


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_keeps_the_trace_and_turns_the_profiler_off(tmp_path, error, monkeypatch):
    class Failing(Task):
        def training_step(self, x, index):
            if index == 8:
                raise error
            return super().training_step(x, index)

    monkeypatch.setattr("signal.signal", lambda *_: None)  # After Ctrl-C, Lightning would ignore it for good.
    with pytest.raises(SystemExit if error is KeyboardInterrupt else error):
        fit(tmp_path, loader(12), task=Failing())
    assert not torch.autograd._profiler_enabled()
    report = stepscope.load(tmp_path)
    assert_training(report, 8)
    assert traced(report) == [5, 6, 7]


class Pickling(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        pickle.dumps(trainer)  # As a DataLoader's spawned workers do, through a data module.


def test_training_is_unchanged_and_the_trainer_still_pickles(tmp_path):
    plain = Task()
    profiled = copy.deepcopy(plain)
    loop = type(trainer(None).validate_loop)
    before = loop.run, PyTorchProfiler.start
    trainer(None).fit(plain, loader(11), loader(2))
    fit(tmp_path, loader(11), loader(2), task=profiled, callbacks=Pickling())
    assert all(map(torch.equal, plain.parameters(), profiled.parameters()))
    assert (loop.run, PyTorchProfiler.start) == before


def shutdown_us(out):
    return rows(stepscope.load(out).job, part="shutdown")[0]["total_us"]


def test_a_later_training_is_no_part_of_an_earlier_run(tmp_path):
    def writers():
        return sum(frame.f_code is Repeater._repeat.__code__ for stack in thread_stacks() for frame in stack)

    first, second = (trainer(PyTorchProfiler(tmp_path / name)) for name in ("first", "second"))
    first.fit(Task(), loader(3))
    before = writers()
    time.sleep(LONG_S)
    second.fit(Task(), loader(3))
    assert writers() <= before
    ended_us = shutdown_us(tmp_path / "first")
    assert ended_us > 1e6 * LONG_S
    time.sleep(LONG_S)
    del first
    gc.collect()
    assert shutdown_us(tmp_path / "first") == ended_us


def test_a_trainer_goes_on_after_another(tmp_path):
    first, second = (trainer(PyTorchProfiler(tmp_path / name)) for name in ("first", "second"))
    first.fit(Task(), loader(3))
    second.fit(Task(), loader(2))
    first.validate(Task(), loader(80), verbose=False)
    report = stepscope.load(tmp_path / "first")
    assert {row["stage"]: row["steps"] for row in report.stages} == {"train": 3, "validate": 80}
    assert any(row["line"] for row in rows(report.lines, stage="validate"))


def test_a_notebook_that_idles_is_no_shutdown(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    kept = trainer(PyTorchProfiler(tmp_path))
    kept.fit(Task(), loader(3))
    ended_us = shutdown_us(tmp_path)
    time.sleep(LONG_S)
    del kept
    gc.collect()
    assert shutdown_us(tmp_path) == ended_us
