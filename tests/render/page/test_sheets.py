"""What the views are given, where no browser is needed to tell."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stepscope.render.page import assets
from stepscope.render.page.sheets.flops import flops_sheet
from stepscope.render.page.sheets.job import job_sheet
from stepscope.render.page.sheets.memory import memory_sheet
from stepscope.render.page.sheets.scene import Scene
from stepscope.render.words.view import Options
from stepscope.tables.catalog import Tables
from stepscope.tables.lines import JobRow
from stepscope.tables.ranks import RankRow
from support.pages import clocked_steps, stages_of

UPLOT = Path(__file__).parents[3] / "node_modules/uplot/dist/uPlot.iife.min.js"


def scene(steps=None, traced_steps=0, **rows):
    steps = steps or clocked_steps(np.full((4, 5), 200.0))
    (stage,) = stages_of([steps])
    stage.traced_steps = traced_steps
    return Scene(Tables(stages=[stage], **rows), lambda _: steps, Options(), 0, "train", stage, "run", frozenset())


@pytest.mark.parametrize(
    ("options", "traced_steps", "why"),
    [
        (None, 2, "torch.profiler needs"),
        ("", 2, "recorded without `--"),
        ("--memory --shapes", 0, "No step was traced"),
        ("--memory --shapes --backend nvtx", 0, "the other profiler's files"),
        ("--memory --shapes", 2, "traced"),
    ],
)
def test_an_empty_view_asks_only_for_what_was_not_given(options, traced_steps, why):
    empty = scene(traced_steps=traced_steps, ranks=[RankRow(0, "finished", options=options)])
    for absence in (memory_sheet(empty).peaks, flops_sheet(empty).roofline):
        assert why in absence.why
        assert (absence.command is not None) == (options == "")


def test_each_part_of_the_job_lies_where_it_happened():
    # Start-up, two steps, a checkpoint, a step, a traced step, our pause and shutdown, each of 1 ms.
    steps = clocked_steps(np.full((4, 5), 200.0), traced=[3])
    steps = replace(steps, start_ns=np.array([0, 1, 3, 4]) * 10**6)
    totals = {"startup": 1000, "steps": 4000, "between_steps": 1000, "shutdown": 1000, "profiler": 1000}
    job = [JobRow(0, part, "train" if part == "steps" else None, us) for part, us in totals.items()]
    sheet = job_sheet(scene(steps, job=job))
    assert {each.part.label: np.reshape(each.over_time, (8, -1)).mean(axis=1).tolist() for each in sheet.parts} == {
        "start-up": [1, 0, 0, 0, 0, 0, 0, 0],
        "train steps": [0, 1, 1, 0, 1, 1, 0, 0],
        "between steps": [0, 0, 0, 1, 0, 0, 0, 0],
        "profiler": [0, 0, 0, 0, 0, 0, 1, 0],
        "shutdown": [0, 0, 0, 0, 0, 0, 0, 1],
    }


@pytest.mark.skipif(not UPLOT.exists(), reason="needs `npm install`")
def test_the_chart_library_is_the_published_one():
    assert UPLOT.read_text("utf-8") in assets.modules()["vendor/uplot.js"]
