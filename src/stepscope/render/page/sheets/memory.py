"""What holds the memory at its peak, and how it moves through a step and through the run."""

import numpy as np
from msgspec import Struct

from stepscope.format.memory import ROLE_NAMES
from stepscope.render.page.sheets.scene import Absence, Part, Scene, parts
from stepscope.render.page.sheets.steps import largest_of_each
from stepscope.tables.memory import CheckpointingRow, MemoryCurveRow, MemoryRow, OutOfMemoryRow
from stepscope.tables.time import LayerRow

_POINTS = 2000
_SMALLEST_CURVE_BYTES = 1000  # A GPU job has a few scalars on the host.
_TONES = ("tone-1", "tone-2", "tone-3", "tone-4", "tone-6")


class Peak(Struct):
    row: MemoryRow
    holders: list[Part]
    curve: list[MemoryCurveRow]


class Use(Struct):
    """The most in each stretch of a stage's steps."""

    place: str
    steps: list[int]
    bytes: list[float]


class MemorySheet(Struct):
    peaks: list[Peak] | Absence
    checkpointing: list[CheckpointingRow]
    activations: list[LayerRow]
    through_run: list[Use]


def memory_sheet(scene: Scene) -> MemorySheet:
    tables = scene.tables
    rows = sorted(scene.of_rank(tables.memory), key=lambda row: (row.device == "cpu", -row.peak_bytes))
    return MemorySheet(
        peaks=[_peak(scene, row) for row in rows]
        or scene.unrecorded("allocations", "--memory", "The traced steps allocated no tensor."),
        checkpointing=scene.own(tables.checkpointing),
        activations=[row for row in scene.own(tables.layers) if row.activation_bytes],
        through_run=[use for place in ("host", "device") if (use := _use(scene, place))],
    )


def holders(row: MemoryRow | OutOfMemoryRow, whole: int) -> list[Part]:
    roles = zip(ROLE_NAMES.items(), _TONES, strict=True)
    return parts(whole, *((name, tone, getattr(row, f"{role}_bytes")) for (role, name), tone in roles))


def _peak(scene: Scene, row: MemoryRow) -> Peak:
    curve = [point for point in scene.of_rank(scene.tables.memory_curve) if point.device == row.device]
    return Peak(row, holders(row, row.peak_bytes), curve if row.peak_bytes >= _SMALLEST_CURVE_BYTES else [])


def _use(scene: Scene, place: str) -> Use | None:
    if scene.summary is None:
        return None
    steps = scene.steps(scene.rank)
    used = steps.counter(f"{place}_memory_bytes")
    if not len(rows := np.flatnonzero(steps.in_stage(scene.summary.stage) & np.isfinite(used))):
        return None
    points = largest_of_each(used, rows, -(-len(rows) // _POINTS))
    return Use(place, steps.step[points].tolist(), used[points].tolist())
