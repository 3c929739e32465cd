"""Recording changes nothing for the program, whatever happens to either."""

import copy
import errno
import gc
import io
import os
import pickle
import random
import signal
import threading
import time
import weakref
from functools import partial, reduce

import cloudpickle
import pytest
import torch
from torch import nn

import stepscope
from stepscope.record.models import names
from stepscope.record.models.labels import LayerLabels
from stepscope.record.observers.observer import Observer
from stepscope.record.output.step_log import StepLog
from stepscope.record.patches import torch_private
from stepscope.record.recorder import current
from stepscope.record.steps.detector import StepDetector
from stepscope.record.tracing.backends import backend_named
from support.commands import stepscope as command
from support.planted import loader, mlp, traced
from support.training import about, counts, learn, record, script, sgd, train

Tracer = backend_named("kineto")  # Or what this build has in its place.


def trained(around):
    torch.manual_seed(0)
    random.seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.ReLU(inplace=True), nn.BatchNorm1d(8))
    batches = torch.utils.data.DataLoader(torch.randn(24, 8), 4, shuffle=True)
    around(lambda _: train(model, batches, torch.optim.Adam(model.parameters())))
    return [each.tolist() for each in model.state_dict().values()], torch.rand(1).item(), random.random()


@pytest.fixture(scope="module")
def plain():
    return trained(lambda loop: loop(None))


def under_profile(out):
    def around(loop):
        with stepscope.profile(out, skip=2, steps=2):
            loop(None)

    return around


def warnings_in(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("stepscope:")]


def test_weights_and_random_numbers_come_out_the_same(tmp_path, plain):
    assert trained(lambda loop: record(tmp_path, loop, memory=True, shapes=True, stacks=True)) == plain


def test_a_model_pickles_and_copies_inside_a_window(tmp_path):
    model = mlp()
    optimizer = sgd(model)

    def loop(_):
        for x in loader(5):
            learn(model, optimizer, x)
            for each in (model, optimizer):
                assert b"stepscope" not in pickle.dumps(copy.deepcopy(each))
            torch.save(model, io.BytesIO())

    assert traced(record(tmp_path, loop)) == [2, 3]
    assert not any(parameter._post_accumulate_grad_hooks for parameter in model.parameters())


def test_nothing_of_the_programs_is_kept_alive(tmp_path):
    def loop(_):
        model, batches = mlp(), loader(3)
        optimizer = sgd(model)
        references = [weakref.ref(each) for each in (model, model[0].weight, optimizer, batches)]
        train(model, batches, optimizer)
        del model, optimizer, batches
        for _ in range(50):  # The stack sampler holds a frame for a moment.
            gc.collect()
            if not any(reference() is not None for reference in references):
                break
            time.sleep(0.1)
        assert [reference() for reference in references] == [None] * 4

    assert traced(record(tmp_path, loop)) == [2]


def test_a_methods_own_locals_are_left_whole(tmp_path):
    class Trainer:
        def fit(self, rate):
            options = locals()
            train(mlp(), loader(1))
            assert options["rate"] == rate

    assert counts(record(tmp_path, lambda _: Trainer().fit(0.1))) == {"train": 1}


@pytest.mark.parametrize(("error", "ending"), [(ZeroDivisionError, "exception"), (KeyboardInterrupt, "signal")])
def test_an_error_in_a_window_keeps_its_whole_steps(tmp_path, error, ending):
    model, calls, handler = mlp(), iter(range(3)), signal.getsignal(signal.SIGTERM)

    def fail_in_step_3(*_):
        if next(calls, None) is None:
            raise error

    model[2].register_forward_pre_hook(fail_in_step_3)
    with pytest.raises(error), stepscope.profile(tmp_path, skip=1) as prof:
        train(model, loader(9))
    report = stepscope.load(prof.path)
    assert (counts(report), traced(report)) == ({"train": 3}, [1, 2])
    assert about(tmp_path)["ended"] == ending
    assert not torch.autograd._profiler_enabled()
    assert signal.getsignal(signal.SIGTERM) is handler


def test_ctrl_c_waits_until_the_window_is_written(tmp_path, monkeypatch):
    export = Tracer.export
    monkeypatch.setattr(Tracer, "export", lambda *args: (signal.raise_signal(signal.SIGINT), export(*args)))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), stepscope.profile(tmp_path, skip=2, steps=2) as prof:
            train(mlp(), loader(9))
    finally:
        signal.signal(signal.SIGINT, handler)
    report = stepscope.load(prof.path)
    assert (counts(report), traced(report)) == ({"train": 4}, [2, 3])


def test_a_folder_that_cannot_be_made_costs_one_warning(tmp_path, capsys, plain):
    (tmp_path / "file").touch()
    assert trained(under_profile(tmp_path / "file" / "runs")) == plain
    (warning,) = warnings_in(capsys)
    assert "Cannot write" in warning


@pytest.mark.parametrize("place", ["log", "trace"])
def test_a_full_disk_costs_one_warning(tmp_path, capsys, monkeypatch, plain, place):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if place == "log":
        monkeypatch.setattr(StepLog, "append", fill)
    else:
        monkeypatch.setattr(Tracer, "export", lambda _, path: path.write_text('{"traceEvents": [{"ph": "X'))
    assert trained(under_profile(tmp_path)) == plain
    (warning,) = warnings_in(capsys)
    assert "No space left" in warning
    assert place == "log" or not list(tmp_path.rglob("*trace*"))


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (StepDetector, "updated"),
        (LayerLabels, "__init__"),
        (LayerLabels, "meet"),
        (LayerLabels, "call_ends"),
        (Tracer, "export"),
        (StepLog, "encode"),
    ],
)
def test_a_fault_of_ours_is_a_warning(tmp_path, capsys, monkeypatch, plain, owner, method):
    monkeypatch.setattr(owner, method, lambda *_: 1 / 0)
    assert trained(under_profile(tmp_path)) == plain
    assert "ZeroDivisionError" in warnings_in(capsys)[0]
    assert not torch.autograd._profiler_enabled()


def test_an_observer_that_fails_is_dropped(tmp_path, capsys):
    class Faulty(Observer):
        def window_opened(self):
            raise ZeroDivisionError

    report = record(tmp_path, lambda _: (current().add_observer(Faulty), train(mlp(), loader(8))), every=3)
    assert traced(report) == [2, 3, 5, 6]
    assert len(warnings_in(capsys)) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_classes_and_parameters_stay_as_they_are_so_a_model_scripts_traces_and_pickles_by_value(tmp_path):
    class Head(nn.Module):
        def forward(self, x):
            return x + 1

    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
    model.unused = Head()
    optimizer, classes = sgd(model), {type(module): dict(vars(type(module))) for module in model.modules()}

    def graph():
        return [
            node.kind() for node in torch.jit.trace(model, torch.ones(4, 8), check_trace=False).inlined_graph.nodes()
        ]

    def loop(_):
        for index, x in enumerate(loader(5)):
            learn(model, optimizer, x)
            if index == 2:
                assert torch.autograd._profiler_enabled()
                assert all(vars(cls).get("forward") is members.get("forward") for cls, members in classes.items())
                assert b"stepscope" not in cloudpickle.dumps(model)
                assert graph() == plain_graph
                torch.jit.script(model)

    plain_graph = graph()
    report = record(tmp_path, loop)
    assert (counts(report), traced(report)) == ({"train": 5}, [2, 3])
    assert all(parameter._post_accumulate_grad_hooks is None for parameter in model.parameters())


@pytest.mark.parametrize(("owner", "method"), [(Tracer, "export"), (StepDetector, "updated")])
def test_an_error_from_a_signal_handler_is_the_programs_own(tmp_path, capsys, monkeypatch, owner, method):
    def give_up(*_):
        raise TimeoutError

    work, handler = getattr(owner, method), signal.signal(signal.SIGUSR1, give_up)
    monkeypatch.setattr(owner, method, lambda *args: (signal.raise_signal(signal.SIGUSR1), work(*args)))
    try:
        with pytest.raises(TimeoutError), stepscope.profile(tmp_path, skip=2, steps=2) as prof:
            train(mlp(), loader(9))
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert not any("fail" in warning for warning in warnings_in(capsys))
    assert method == "updated" or traced(stepscope.load(prof.path)) == [2, 3]


@pytest.mark.parametrize(
    ("chain", "status"),
    [
        ("signal.signal(number, previous); os.kill(os.getpid(), number)", -signal.SIGTERM),
        ("pass", 0),
    ],
)
def test_a_handler_that_chains_finds_the_default_before_it(tmp_path, chain, status):
    body = f"""
        def handle(number, frame):
            if callable(previous):
                previous(number, frame)
            else:
                {chain}
        for step, x in enumerate(loader(12)):
            learn(x)
            if step == 3:
                assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
                previous = signal.signal(signal.SIGTERM, handle)
            if step == 7:
                os.kill(os.getpid(), signal.SIGTERM)
    """
    command("run", "-o", tmp_path / "runs", script(tmp_path, body), status=status)
    report = stepscope.load(tmp_path / "runs")
    assert (counts(report), traced(report)[:3]) == ({"train": 8 if status else 12}, [5, 6, 7])


def test_no_thread_of_ours_is_there_to_join(tmp_path):
    before, model = set(threading.enumerate()), mlp()
    optimizer = sgd(model)

    def loop(_):
        for x in loader(5):
            learn(model, optimizer, x)
            assert set(threading.enumerate()) <= before

    assert traced(record(tmp_path, loop, tensorboard=True)) == [2, 3]


def test_the_environment_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.delenv("KINETO_LOG_LEVEL", raising=False)
    before = dict(os.environ)
    assert traced(record(tmp_path, lambda _: train(mlp(), loader(5)))) == [2, 3]
    assert {name for name in os.environ.keys() - before if not name.startswith("TORCHINDUCTOR")} == set()


@pytest.mark.parametrize("has_legacy", [True, False])
def test_a_torch_with_no_kineto_trains_and_says_what_is_missing(tmp_path, monkeypatch, has_legacy):
    monkeypatch.setattr(torch.profiler, "kineto_available", lambda: False)
    monkeypatch.setattr(torch_private, "has_legacy_profiler", lambda: has_legacy)
    report = record(tmp_path, lambda _: train(mlp(), loader(5)))
    assert (counts(report), traced(report)) == ({"train": 5}, [2, 3] * has_legacy)
    (warning,) = report.warnings
    assert "no Kineto" in warning


def test_each_of_many_models_is_walked_a_few_times_and_no_more(tmp_path, monkeypatch):
    walked, children_of = [], names.children_of
    monkeypatch.setattr(names, "children_of", lambda module: walked.append(module) or children_of(module))
    models = [nn.Linear(8, 8) for _ in range(300)]
    optimizer, others = sgd(models[0]), sum(issubclass(type(each), nn.Module) for each in gc.get_objects())
    report = record(
        tmp_path, lambda _: [learn(partial(reduce, lambda x, f: f(x), models), optimizer, x) for x in loader(5)]
    )
    assert (counts(report), len(report.layers)) == ({"train": 5}, 301)
    assert len(walked) < 20 * len(models) + 3 * others
