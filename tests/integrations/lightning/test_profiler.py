"""The arguments of Lightning's profiler, and what it writes."""

import gc
import gzip
import json
import logging
import pickle
import re
import time

import lightning
import pytest
import torch
from torch.profiler import ProfilerActivity, schedule, tensorboard_trace_handler

import stepscope
from stepscope.integrations.lightning import PyTorchAutogradProfiler, PyTorchProfiler
from support.planted import BATCH, FORWARD_US, assert_training, loader, mlp, rows, traced
from support.servers import wait_for
from support.tasks import QUIET, Task, trainer
from support.threads import thread_stacks


class Annotated(Task):
    def training_step(self, x, index):
        with self.trainer.profiler.profile('my "block"'):
            time.sleep(0.002)
        return super().training_step(x, index)


def operator_lines(summary):
    """The rows of the first table of operators."""
    return re.split(r"^[- ]+$", summary.partition("HEADER")[2], flags=re.MULTILINE)[2].strip().splitlines()


def test_summary_files_hold_the_report_the_operators_and_the_hooks(tmp_path):
    profiler = PyTorchProfiler(tmp_path, "perf", row_limit=3, sort_by_key="count", table_kwargs={"header": "HEADER"})
    run = trainer(profiler, callbacks=lightning.pytorch.callbacks.Timer())
    run.fit(Annotated(), loader(10))
    summary = (tmp_path / "fit-perf.txt").read_text()
    assert summary == profiler.summary()
    assert summary.startswith("FIT Profiler Report")
    assert "backward" in summary.partition("operators in")[0]
    counts = [int(line.split()[-1]) for line in operator_lines(summary)]
    assert counts == sorted((row["calls"] for row in stepscope.load(tmp_path).operators), reverse=True)[:3]
    for action in ('my "block"', "[Callback]Timer.on_train_batch_end", "[LightningModule]Annotated.optimizer_step"):
        assert re.search(rf" 10 .* {re.escape(action)}$", summary, re.MULTILINE)

    run.test(Task(), loader(3))
    later = (tmp_path / "test-perf.txt").read_text()
    assert "operators in test" in later
    assert "optimizer_step" not in later


def test_without_a_filename_the_summary_is_logged_and_the_run_is_in_the_log_folder(tmp_path, caplog):
    logger = logging.getLogger("lightning.pytorch.profilers.profiler")
    logger.addHandler(caplog.handler)
    try:
        trainer(PyTorchProfiler(), default_root_dir=tmp_path).fit(Task(), loader(2))
    finally:
        logger.removeHandler(caplog.handler)
    assert "aten::addmm" in caplog.text
    assert_training(stepscope.load(tmp_path / "stepscope-runs"), 2)


def test_it_times_blocks_with_no_trainer(tmp_path):
    profiler = PyTorchProfiler(tmp_path, "alone")
    assert profiler.summary() == ""
    for _ in range(3):
        with profiler.profile("outer"), profiler.profile("outer"):
            pass
    profiler.stop("never started")
    profiler.describe()
    assert re.search(r"% +6 .* outer$", (tmp_path / "alone.txt").read_text(), re.MULTILINE)


def test_key_averages_agree_with_torchs_own(tmp_path):
    found = []
    options = {"record_shapes": True, "profile_memory": True, "with_flops": True}
    plan = schedule(wait=1, warmup=1, active=1, repeat=1)
    handler = lambda profile: found.append((profile.step_num, profile.key_averages(group_by_input_shape=True)))  # noqa: E731
    trainer(PyTorchProfiler(tmp_path, schedule=plan, on_trace_ready=handler, **options)).fit(Task(), loader(4))
    with torch.profiler.profile(**options) as reference:
        mlp()(torch.ones(BATCH, 8)).square().mean().backward()

    def figures(averages):
        return {
            (each.key, str(each.input_shapes)): (
                each.count,
                each.cpu_memory_usage,
                each.self_cpu_memory_usage,
                each.flops,
            )
            for each in averages
            if each.key in ("aten::linear", "aten::addmm", "aten::mm")
        }

    ((step_num, averages),) = found
    assert step_num == 3
    assert figures(averages) == figures(reference.key_averages(group_by_input_shape=True))
    (sleep,) = (each for each in averages if each.key == "_Sleep")
    assert sleep.cpu_time_total >= sleep.self_cpu_time_total >= FORWARD_US
    outermost = averages.table(row_limit=-1, top_level_events_only=True)
    assert ("aten::linear" in outermost, "aten::addmm" in outermost) == (True, False)


@pytest.mark.parametrize("use_gzip", [False, True])
def test_torchs_trace_handler_gets_each_window(tmp_path, use_gzip):
    handler = tensorboard_trace_handler(str(tmp_path / "board"), use_gzip=use_gzip)
    profiler = PyTorchProfiler(tmp_path / "out", schedule=schedule(wait=0, warmup=1, active=1), on_trace_ready=handler)
    trainer(pickle.loads(pickle.dumps(profiler))).fit(Task(), loader(4))  # As ddp_spawn would.
    files = sorted((tmp_path / "board").iterdir())
    traces = [json.loads(gzip.decompress(path.read_bytes()) if use_gzip else path.read_bytes()) for path in files]
    marks = [[event["name"] for event in trace["traceEvents"] if "ProfilerStep" in event["name"]] for trace in traces]
    assert marks == [["ProfilerStep#1"], ["ProfilerStep#3"]]


def test_flame_graph_with_no_chrome_trace(tmp_path):
    profiler = PyTorchProfiler(tmp_path, "perf", export_to_chrome=False, export_to_flame_graph=True)
    trainer(profiler).fit(Task(), loader(3))
    stacks = dict(line.rsplit(" ", 1) for line in (tmp_path / "fit-perf-train.stack").read_text().splitlines())
    assert sum(int(us) for stack, us in stacks.items() if stack.endswith(";_Sleep")) >= 3 * FORWARD_US
    assert "aten::addmm" in profiler.summary()
    assert not list(tmp_path.rglob("*.trace.json*"))


def test_a_slowdown_adds_no_window_to_a_schedule():
    assert not PyTorchProfiler(schedule=schedule(wait=1, warmup=1, active=1))._recorder.settings.auto_trace
    assert PyTorchProfiler()._recorder.settings.auto_trace


def test_module_names_can_be_left_out(tmp_path):
    options = {"record_module_names": False, "activities": [ProfilerActivity.CPU], "name": "bare"}
    trainer(PyTorchProfiler(tmp_path, **options)).fit(Task(), loader(2))
    report = stepscope.load(tmp_path / "bare")
    assert rows(report.operators, name="aten::addmm")[0]["calls"] == 4
    assert not rows(report.layers, name="net.1")


def test_the_autograd_profiler_gives_the_same_tables(tmp_path):
    profiler = PyTorchAutogradProfiler(tmp_path, profile_memory=True, record_shapes=True, group_by_input_shapes=True)
    trainer(profiler).fit(Task(), loader(10), loader(2))
    report = stepscope.load(tmp_path)
    assert_training(report, 10)
    assert (traced(report), traced(report, "validate")) == ([5, 6, 7, 8, 9], [0, 1])
    assert "Input Shapes" in profiler.summary()
    assert "Self CPU Mem" in profiler.summary()


def test_the_other_package_takes_it_too(tmp_path):
    import pytorch_lightning

    class Other(pytorch_lightning.LightningModule):
        training_step, configure_optimizers = Task.training_step, Task.configure_optimizers

    task, profiler = Other(), PyTorchProfiler(tmp_path)
    task.net = mlp()
    assert isinstance(profiler, pytorch_lightning.profilers.Profiler)
    assert isinstance(profiler, lightning.pytorch.profilers.Profiler)
    pytorch_lightning.Trainer(profiler=profiler, max_steps=3, **QUIET).fit(task, loader(5))
    assert_training(stepscope.load(tmp_path), 3)


def test_it_joins_a_run_that_is_being_recorded(tmp_path):
    profiler = PyTorchProfiler(tmp_path / "own", schedule=schedule(wait=0, warmup=1, active=2, repeat=1))
    with stepscope.profile(tmp_path / "outer"):
        trainer(profiler).fit(Task(), loader(6))
    assert "aten::addmm" in profiler.summary()
    assert not (tmp_path / "own").exists()
    assert traced(stepscope.load(tmp_path / "outer")) == [1, 2]


def test_a_folder_that_cannot_be_written_does_not_stop_training(tmp_path, capsys):
    (tmp_path / "file").touch()
    run = trainer(PyTorchProfiler(tmp_path / "file/out", "perf"))
    run.fit(Task(), loader(7))
    assert "Could not write the summary" in capsys.readouterr().err
    assert run.global_step == 7


def first_frames():
    """A frame stands for its thread, since the number of one that ends goes to the next."""
    return {stack[-1] for stack in thread_stacks()}


def test_a_profiler_that_is_gone_leaves_no_thread(tmp_path):
    before = first_frames()
    run = trainer(PyTorchProfiler(tmp_path, steps=0))
    run.fit(Task(), loader(1))
    ours = wait_for(lambda: first_frames() - before)
    del run
    gc.collect()
    assert wait_for(lambda: ours.isdisjoint(first_frames()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recrod_shapes": True}, "Did you mean 'record_shapes'"),
        ({"dir_path": "."}, "Did you mean 'dirpath'"),
        ({"sort_by_key": "cpu_tiem_total"}, "Did you mean 'cpu_time_total'"),
        ({"table_kwargs": {"row_limit": 3}}, "row_limit"),
        ({"metric": "wall"}, "self_cpu_time_total"),
        ({"schedule": 3}, "`schedule` must be a function"),
        ({"schedule": lambda step: step}, "ProfilerAction"),
        ({"schedule": schedule(wait=1, warmup=1, active=1), "skip": 1}, "`skip`"),
        ({"on_trace_ready": "folder"}, "`on_trace_ready`"),
        ({"activities": ["cpu"]}, "`activities`"),
        ({"row_limit": "all"}, "`row_limit`"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(options, message):
    with pytest.raises(stepscope.StepscopeError, match=message):
        PyTorchProfiler(**options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_nvtx_is_refused_with_no_gpu():
    with pytest.raises(stepscope.StepscopeError, match="nvtx"):
        PyTorchProfiler(emit_nvtx=True)


def test_an_argument_of_torchs_that_has_no_effect_says_so():
    with pytest.warns(UserWarning, match="acc_events"):
        PyTorchProfiler(acc_events=True)
