"""Samples and traced lines that are made up to the microsecond."""

import pytest

from stepscope.analysis.lines.layers import layer_line_rows
from stepscope.analysis.lines.parts import job_rows
from stepscope.analysis.lines.rows import activity_rows, library_rows, line_rows
from stepscope.analysis.recording import Recording
from stepscope.comparison.changes import line_changes, part_changes
from stepscope.findings.judge import rank_findings
from stepscope.format.notes import Frame
from stepscope.format.samples import Tally
from stepscope.link.link import link
from stepscope.tables.catalog import Tables
from stepscope.tables.lines import JobRow, LineRow, SourceRow
from stepscope.tables.time import StageRow
from support.evidence import clock, window


def own(line):
    return Frame("/code/train.py", line, "main", True, False)


def library(path, function):
    return Frame(f"/env/site-packages/{path}.py", len(function), function, False, False)


def recording(steps, *samples, windows=(), **outside_us):
    """A sample is its part or phase, its microseconds, and its frames."""
    frames = list(dict.fromkeys(frame for _, _, *stack in samples for frame in stack))
    tallies = [
        Tally(
            "main",
            *((place, None, None) if place in outside_us else ("steps", "train", place)),
            0,
            index,
            50,
            us,
            us,
            us,
        )
        for index, (place, us, *_) in enumerate(samples)
    ]
    stacks = [[frames.index(frame) for frame in stack] for _, _, *stack in samples]
    account = {"frames": frames, "stacks": stacks, "tallies": tallies, "outside_us": outside_us}
    return Recording(0, {}, [], steps, list(windows), accounts=[account | {"slice_steps": {}, "knows_cpu": True}])


def totals(rows):
    return {(row.phase or row.part, row.line): pytest.approx(row.total_us) for row in rows}


def test_samples_only_share_out_the_clock():
    samples = ("forward", 300, own(1)), ("forward", 100, own(2)), ("startup", 500, own(3))
    run = recording(clock(10, forward=100, other=7), *samples, startup=800)
    assert totals(line_rows(run)) == {
        ("forward", 1): 750,
        ("forward", 2): 250,
        ("other", None): 70,
        ("startup", 3): 500,
        ("startup", None): 300,
    }
    assert [row.total_us for row in job_rows(run)] == [800, 1070, None, None, None]


def test_under_a_line_that_runs_whole_steps_the_library_has_the_answer():
    train, save = library("transformers/trainer", "train"), library("transformers/trainer", "_save_checkpoint")
    run = recording(
        clock(10, forward=100, backward=200),
        (
            "forward",
            1000,
            own(9),
            train,
            library("transformers/models/bert", "forward"),
            library("torch/nn/functional", "linear"),
        ),
        ("backward", 2000, own(9), train, library("torch/_tensor", "backward")),
        ("between_steps", 5000, own(9), train, save, library("torch/serialization", "save")),
        between_steps=5000,
    )
    assert [(row.function, row.total_us) for row in library_rows(run)] == [
        ("transformers.trainer._save_checkpoint", 5000),
        ("transformers.trainer.train", 2000),
        ("transformers.models.bert.forward", 1000),
    ]
    assert [(row.activity, row.total_us) for row in activity_rows(run)] == [("checkpoints", 5000)]
    (finding,) = rank_findings(run, Tables())[None]
    assert (finding.cause.id, finding.frame) == ("checkpoint-stall", save)


def test_a_program_that_is_all_packages_has_their_lines():
    stack = library("deepmd/main", "main"), library("deepmd/model", "forward"), library("torch/nn/functional", "linear")
    (row,) = line_rows(recording(clock(10, forward=100), ("forward", 5, *stack)))
    assert (row.file, row.function, row.callee) == (stack[1].file, "forward", "torch.nn.functional.linear")


def test_backward_and_device_time_go_to_the_forward_line(tmp_path):
    trace = window(forward=100, backward=200)
    for number, (start, length) in enumerate([(110, 30), (150, 120)]):
        trace.operator(
            "autograd::engine::evaluate_function: MmBackward0", start, length, **{"Sequence number": 8 - number}
        )
    for start, length in [(10, 4), (60, 6), (160, 20)]:
        trace.launch("gemm", start, start + 5, length)
    trace.header["stepscope"]["line_changes"] = {
        "frames": [own(1), own(2), own(3)],
        "lines": [0, 1, 2, -1],
        "times_ns": [0, 50_000, 100_000, 300_000],
        "sequences": [7, 8, 9, 9],
    }
    run = recording(clock(10, forward=100, backward=100), ("backward", 1, own(3)), windows=[link(trace.read(tmp_path))])
    found = line_rows(run)
    assert totals(row for row in found if row.phase == "backward") == {
        ("backward", 1): 600,
        ("backward", 2): 150,
        ("backward", 3): 250,
    }
    assert {(row.phase, row.line): row.device_us for row in found if row.device_us} == {
        ("forward", 1): 40,
        ("forward", 2): 60,
        ("backward", 1): 200,
    }


def test_diff_knows_a_line_that_has_moved():
    def tables(folder, line, total_us, between_us):
        stage = StageRow(**dict.fromkeys(StageRow.__struct_fields__) | {"rank": 0, "stage": "train", "steps": 10})
        row = LineRow(
            0, "main", "steps", "train", "other", f"/{folder}/train.py", line, "main", None, total_us, None, None
        )
        job = [JobRow(0, "steps", "train", total_us), JobRow(0, "between_steps", None, between_us)]
        return [Tables(stages=[stage], lines=[row], source=[SourceRow(row.file, line, "  log(step)")], job=job)]

    sides = tables("base", 5, 100, 900), tables("new", 8, 400, 100)
    assert [(row.name, row.line, row.base_us, row.new_us) for row in line_changes(sides, "train")] == [
        ("log(step)", 8, 10, 40)
    ]
    assert [(row.name, row.stage, row.change_us) for row in part_changes(sides)] == [
        ("between_steps", None, -800),
        ("steps", "train", 300),
    ]


@pytest.mark.parametrize(("running_us", "waits"), [(9000, False), (1000, True)])
def test_a_line_that_is_queued_for_a_core_does_not_wait(running_us, waits):
    run = recording(clock(10, forward=100), ("startup", 9000, own(3)), startup=9000)
    run.accounts[0]["tallies"] = [
        each._replace(running_us=running_us, cpu_us=1000) for each in run.accounts[0]["tallies"]
    ]
    assert rank_findings(run, Tables())[None][0].figures["waits"] is waits


@pytest.mark.parametrize("training", [[], [("forward", 100, own(30), own(20))]], ids=["not sampled", "sampled"])
def test_evaluation_is_on_its_own_call_and_not_on_that_of_the_whole_job(training):
    steps = clock(24, data=10, forward=[100, 9000] * 12)
    steps.stage_names.append("eval")
    steps.stage[1::2] = 1
    evaluating = [(phase, 100, own(30), own(21), own(line)) for phase, line in (("data", 10), ("forward", 11))]
    run = recording(steps, *evaluating, ("startup", 100, own(1)), *training, startup=100)
    tallies = run.accounts[0]["tallies"]
    tallies[:2] = [each._replace(stage="eval") for each in tallies[:2]]
    (finding,) = rank_findings(run, Tables())[None]
    assert (finding.cause.id, finding.frame) == ("frequent-evaluation", own(21))


def test_a_line_is_in_the_innermost_layer_that_is_running(tmp_path):
    trace = window(layers=[{"model": "Net", "name": name, "type": "Block"} for name in ("", "head")], forward=100)
    trace.annotation("layer#0 Net", 10, 80)
    trace.annotation("layer#1 head", 40, 30)
    changes = {"times_ns": [0, 20_000, 30_000, 100_000], "lines": [0, 1, 2, -1], "sequences": [0] * 4}
    trace.header["stepscope"]["line_changes"] = changes | {"frames": [own(9), own(2), own(3)]}
    rows = layer_line_rows(recording(clock(), windows=[link(trace.read(tmp_path))]))
    assert {(row.layer, row.line): 80 * row.share for row in rows} == {
        ("head", 3): 30,
        ("", 3): 30,
        ("", 9): 10,
        ("", 2): 10,
    }
