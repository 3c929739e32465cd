"""The whole run, by part and over time."""

import numpy as np
from msgspec import Struct

from stepscope.format.samples import BETWEEN_STEPS, MAIN, PROFILER, SHUTDOWN, STARTUP
from stepscope.format.step_log import DISTURBED
from stepscope.render.page.sheets.scene import Absence, Part, Scene, parts
from stepscope.render.words.headline import WORTH_A_ROW, part_name, whole_job
from stepscope.render.words.lines import DearLine, place_of
from stepscope.render.words.phrase import Phrase
from stepscope.tables.lines import JobRow
from stepscope.tables.steps import Floats, Steps

_SLICES = 240
_MOST_LINES = 5
_COLOURS = {STARTUP: "tone-3", BETWEEN_STEPS: "tone-4", SHUTDOWN: "tone-5", PROFILER: "tone-6"}
_OF_STAGES = ("tone-1", "tone-2", "tone-7", "tone-8")


class JobPart(Struct):
    part: Part
    stage: str | None
    activities: list[Part]
    lines: list[DearLine]  # They overlap with the activities.
    over_time: list[float]  # Its share of each slice of the run.


class JobSheet(Struct):
    sentence: Phrase
    whole_us: float
    parts: list[JobPart]


def job_sheet(scene: Scene) -> JobSheet | Absence:
    if not scene.job_us:
        return scene.unsampled("account of the whole job")
    rows = _measured(scene)
    found = zip(rows, job_parts(scene), _over_time(rows, scene.steps(scene.rank)), strict=True)
    return JobSheet(whole_job(scene), scene.job_us, [_inside(scene, *each) for each in found])


def job_parts(scene: Scene) -> list[Part]:
    rows = _measured(scene)
    stages = sorted((row.stage for row in rows if row.stage), key=lambda stage: stage != "train")
    colours = (
        _OF_STAGES[stages.index(row.stage) % len(_OF_STAGES)] if row.stage else _COLOURS[row.part] for row in rows
    )
    named = ((part_name(row.part, row.stage), colour, row.total_us) for row, colour in zip(rows, colours, strict=True))
    return parts(scene.job_us, *named)


def _measured(scene: Scene) -> list[JobRow]:
    return [row for row in scene.of_rank(scene.tables.job) if row.total_us is not None and scene.job_us]


def _inside(scene: Scene, row: JobRow, part: Part, over_time: Floats) -> JobPart:
    place, whole_us = (row.part, row.stage), scene.job_us
    activities = [each for each in scene.of_rank(scene.tables.activities) if (each.part, each.stage) == place]
    lines = [
        each for each in scene.of_rank(scene.tables.lines) if (each.process, each.part, each.stage) == (MAIN, *place)
    ]
    return JobPart(
        part,
        row.stage,
        parts(whole_us, *((each.activity, part.colour, each.total_us) for each in activities)),
        [
            DearLine(place_of(scene, each), each.phase, each.file, each.line, each.total_us, each.total_us / whole_us)
            for each in lines[:_MOST_LINES]
            if each.total_us > WORTH_A_ROW * whole_us
        ],
        over_time.round(4).tolist(),
    )


def _over_time(rows: list[JobRow], steps: Steps) -> list[Floats]:
    """The log has each step's start. It has only the sum of our own pauses, which are put beside the windows."""
    totals = {row.part: row.total_us or 0 for row in rows if not row.stage}
    length_us = steps.host_duration_us
    gap_us = np.maximum(np.diff(steps.start_ns, append=steps.start_ns[-1:]) / 1e3 - length_us, 0)
    by_window = steps.traced | (steps.kind == DISTURBED)
    paused_us = _at_most(gap_us * (by_window | np.roll(by_window, -1)), totals.get(PROFILER, 0))
    between_us = _at_most(gap_us - paused_us, totals.get(BETWEEN_STEPS, 0))
    # What the gaps cannot hold came after the last step.
    last_us = totals.get(BETWEEN_STEPS, 0) - between_us.sum(), totals.get(PROFILER, 0) - paused_us.sum()
    stretches_us = np.column_stack([length_us, between_us, paused_us]).ravel()
    stretches_us = np.concatenate([[totals.get(STARTUP, 0)], stretches_us, last_us, [totals.get(SHUTDOWN, 0)]])

    others = [STARTUP, BETWEEN_STEPS, PROFILER, SHUTDOWN]
    owners = np.column_stack([steps.stage.astype(int) + len(others), np.full((len(steps), 2), (1, 2))]).ravel()
    owners = np.concatenate([[0], owners, [1, 2, 3]])
    ends_us = np.cumsum(np.append(0, np.maximum(stretches_us, 0)))
    edges_us = np.linspace(0, ends_us[-1], _SLICES + 1)
    wanted = (len(others) + steps.stage_names.index(row.stage) if row.stage else others.index(row.part) for row in rows)
    so_far = (np.cumsum(np.append(0, stretches_us * (owners == owner))) for owner in wanted)
    return [np.diff(np.interp(edges_us, ends_us, each)) / edges_us[1] for each in so_far]


def _at_most(times_us: Floats, total_us: float) -> Floats:
    return times_us * min(total_us / (times_us.sum() or 1), 1)
