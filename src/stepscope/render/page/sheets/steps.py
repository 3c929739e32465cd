"""A stage's steps, as columns."""

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from stepscope.format.step_log import KINDS
from stepscope.render.page.packing import Section
from stepscope.render.page.sheets.scene import Absence, Scene
from stepscope.render.words.headline import why_no_steps
from stepscope.tables.steps import Floats, Steps

_COUNTERS = ("gc", "checkpoint", "compile", "queued")


def steps_section(scene: Scene, most: int) -> Section:
    if scene.summary is None:
        why = "Choose a stage." if scene.of_rank(scene.tables.stages) else why_no_steps(scene)
        return asdict(Absence("No steps here", why or "The job stopped before the end of its first step."))
    return step_columns(scene.steps(scene.rank), scene.summary.stage, most) | {"median_us": scene.summary.median_us}


def step_columns(steps: Steps, stage: str, most: int) -> Section:
    """Past `most` steps, each stretch gives its slowest, and every traced step stays."""
    duration, rows = steps.duration_us, np.flatnonzero(steps.in_stage(stage))
    stride = -(-len(steps) // most) if len(rows) > most // 10 else 1
    kept = np.union1d(largest_of_each(duration, rows, stride), rows[steps.traced[rows]][:most])
    counters = {name: steps.counter(f"{name}_us")[kept] for name in _COUNTERS}
    return {
        "total": len(rows),
        "stride": stride,
        "kinds": KINDS,
        "step": steps.step[kept].astype(np.float64),
        "kind": steps.kind[kept].astype(np.uint8),
        "traced": steps.traced[kept].astype(np.uint8),
        "duration": duration[kept].astype(np.float32),
        "phases": steps.phases_us[kept].astype(np.float32),
        **{name: column.astype(np.float32) for name, column in counters.items() if (column > 0).any()},
    }


def largest_of_each(values: Floats, rows: NDArray[np.intp], stride: int) -> NDArray[np.intp]:
    """Of each `stride` rows in turn, the one with the largest value."""
    padded = np.pad(values[rows], (0, -len(rows) % stride), constant_values=-np.inf).reshape(-1, stride)
    return np.asarray(rows[np.arange(len(padded)) * stride + padded.argmax(axis=1)])
