"""The table of what Dynamo did, and the findings that are made from it."""

import inspect
import time

import pytest
import torch
from torch import nn

from support.commands import stepscope as command
from support.compiled import needs_layers
from support.planted import loader, rows
from support.training import record, sgd, tensors, train

LIMIT = "recompile_limit" if hasattr(torch._dynamo.config, "recompile_limit") else "cache_size_limit"


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def findings(report):
    return {row["id"]: row for row in report.findings}


class Gate(nn.Module):
    def forward(self, x):
        if x.sum() > -1e9:
            return x * 2
        return x


class Looped(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        for _ in range(2):
            x = self.linear(x)
            time.sleep(0.01)
        return x


def test_a_break_and_a_recompile_have_their_step_line_and_reason(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), Gate(), nn.Linear(8, 8))
    batches = [torch.ones(4, 8)] * 7 + [torch.ones(4, 3, 8)] * 2
    report = record(tmp_path, lambda _: train(torch.compile(model, backend="eager"), batches))
    breaks = rows(report.compilations, kind="graph_break")
    line = line_of(Gate.forward, "if x.sum()")
    assert [(row["step"], row["file"], row["line"], row["function"]) for row in breaks] == [
        (step, __file__, line, "forward") for step in (0, 7)
    ]
    assert {row["duration_us"] for row in breaks} == {None}
    recompiles = rows(report.compilations, kind="recompile")
    assert {(row["stage"], row["step"]) for row in recompiles} == {("train", 7)}
    assert "rank mismatch. expected 2, actual 3" in recompiles[0]["reason"]
    assert [row["kind"] for row in report.steps[6:]] == ["steady", "compiling", "steady"]
    assert 0 < sum(row["duration_us"] or 0 for row in rows(report.compilations, step=7)) < report.steps[7]["forward_us"]
    shown = command("report", tmp_path, "--view", "compile").stdout
    assert f"test_compilations.py:{line}  if x.sum() > -1e9:" in shown
    assert "rank mismatch" in shown


def test_compiling_before_the_loop_is_in_no_step(tmp_path):
    def loop(_):
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
        train(nn.Linear(8, 8), tensors(4))

    assert [(row["kind"], row["stage"], row["step"]) for row in record(tmp_path, loop).compilations] == [
        ("compile", None, None)
    ]


def test_a_break_in_a_loop_is_a_fallback_and_costs_what_runs_eagerly(tmp_path):
    model = Looped()
    report = record(tmp_path, lambda _: train(torch.compile(model, backend="eager"), tensors(12)))
    line = line_of(Looped.forward, "time.sleep")
    assert rows(report.compilations, kind="fallback")[0]["line"] == line_of(Looped.forward, "def forward")
    (broken,) = rows(report.compilations, kind="graph_break")
    assert (broken["line"], broken["eager_us"] >= 20_000) == (line, True)
    assert findings(report)["graph-break"]["line"] == line


def test_the_dearest_break_is_the_finding(tmp_path):
    @torch.compiler.disable
    def pause(x, seconds):
        time.sleep(seconds)
        return x

    model = nn.Linear(8, 8)

    def forward(x):
        x = pause(model(x), 0.001)
        x = pause(x.sin(), 0.03)
        return x.cos()

    report = record(tmp_path, lambda _: train(torch.compile(forward, backend="eager"), tensors(12), sgd(model)))
    found = findings(report)["graph-break"]
    assert (found["line"], found["cost_us"] > 15_000) == (line_of(forward, "0.03"), True)


@pytest.mark.parametrize(
    ("argument", "remedy"),
    [
        (lambda step: torch.ones(2 + step, 3), "Dimension 0 of extra"),
        (lambda step: step, "The number extra"),
        (lambda step: [torch.ones(1)] * (step + 1), "The length of extra"),
        (lambda step: f"hunter{step}", "Keep what that guard tests"),
    ],
)
def test_the_failing_guard_chooses_the_remedy(tmp_path, argument, remedy):
    model = nn.Linear(8, 8)

    @torch.compile(backend="eager", dynamic=False)
    def forward(x, extra):
        if isinstance(extra, str):
            return model(x) * len(extra.upper())
        return model(x) * (sum(extra) if isinstance(extra, list) else torch.as_tensor(extra).sum())

    def loop(_):
        extras = map(argument, range(14))
        train(lambda x: forward(x, next(extras)), loader(14), sgd(model))

    with torch._dynamo.config.patch({LIMIT: 10}):
        report = record(tmp_path, loop, steps=0)
    found = findings(report)
    assert remedy in found["recompilation"]["fix"]
    assert not any(b"hunter" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert remedy in found["recompile-limit"]["fix"]
    assert "compiled 10 times" in found["recompile-limit"]["evidence"]
    if torch.__version__ >= "2.4":  # Before, the attempt past the limit is in no step that we know.
        assert "Since step 10 " in found["recompile-limit"]["evidence"]
    assert found["recompile-limit"]["line"] == line_of(forward, "@torch.compile")


@pytest.mark.skipif(LIMIT != "recompile_limit", reason="an older torch lets dynamic=False overrule the mark")
def test_the_remedy_for_a_size_ends_the_recompiling(tmp_path):
    def batches():
        for step in range(8):
            torch._dynamo.mark_dynamic(batch := torch.ones(2 + step, 8), 0)
            yield batch

    model = torch.compile(nn.Linear(8, 8), backend="eager", dynamic=False)
    assert [row["kind"] for row in record(tmp_path, lambda _: train(model, batches())).compilations] == ["compile"]


@needs_layers
def test_a_cache_that_is_cold_again(tmp_path, monkeypatch):
    from torch._inductor.utils import fresh_inductor_cache

    def run(name):
        torch.compiler.reset()
        model = torch.compile(nn.Sequential(nn.Linear(8, 8, bias=False)))
        return record(tmp_path, lambda _: train(model, tensors(6)), name=name)

    for variable in ("SLURM_JOB_ID", "KUBERNETES_SERVICE_HOST", "PBS_JOBID", "LSB_JOBID"):
        monkeypatch.delenv(variable, raising=False)
    with fresh_inductor_cache():
        first, warm = run("first"), run("warm")
    with fresh_inductor_cache():
        again = run("again")
    with torch._inductor.config.patch(force_disable_caches=True):
        off = run("off")
    reports = first, warm, again, off
    assert [report.compilations[0]["cache"] for report in reports] == ["miss", "hit", "lost", "off"]
    assert ["cold-compile-cache" in findings(report) for report in reports] == [False, False, True, True]
    assert "turned off" in findings(off)["cold-compile-cache"]["evidence"]
    assert [row["reason"] for row in first.compilations] == [None, "its backward pass"]


def test_dynamo_compiles_the_same_with_and_without_us(tmp_path):
    def graphs(run):
        torch.compiler.reset()
        found, model = [], nn.Sequential(nn.Linear(8, 8), Gate(), Looped())
        optimizer = sgd(model)

        @torch.compile(backend=lambda graph, _: found.append(graph.code) or graph.forward)
        def step(x):
            model(x).sum().backward()
            optimizer.step()

        run(lambda _: [step(x) for x in loader(6)])
        return found

    reports = []
    assert graphs(lambda loop: reports.append(record(tmp_path, loop))) == graphs(lambda loop: loop(None))
    assert not [row for row in reports[0].compilations if "stepscope/record" in (row["file"] or "")]
    assert len(rows(reports[0].steps, stage="train")) == 6


@needs_layers
def test_a_run_that_is_too_short_for_its_compiling(tmp_path):
    record(tmp_path, lambda _: train(nn.Linear(8, 8), tensors(1)), name="first")  # It has the process's start-up.
    model = torch.compile(nn.Sequential(nn.Linear(8, 8, bias=False)))
    found = findings(record(tmp_path, lambda _: train(model, tensors(6)), name="short"))["compile-not-repaid"]
    assert "all 6 steps took" in found["evidence"]
    assert 0 < found["run_saving_us"] <= found["run_cost_us"]
