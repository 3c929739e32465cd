"""What changed between two runs: the fields of `diff --json`."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["faster", "slower", "same", "unclear"]


class ChangeRow(Struct):
    """Times for each step. A side that lacks the thing is None."""

    stage: str | None
    name: str | None
    base_us: float | None
    new_us: float | None
    change_us: float


class LayerChangeRow(ChangeRow):
    model: str | None
    own_change_us: float  # Less that of the layers inside it.


class LineChangeRow(ChangeRow):
    """Its name is its source, or else its function. Its place is in the new run, where that has it."""

    phase: str | None
    file: str
    line: int


class StageChangeRow(Struct):
    stage: str
    verdict: Verdict
    change: float | None
    change_low: float | None
    change_high: float | None


class Side(Struct):
    runs: list[str]
    steps: int  # Baseline steps, over all its runs.
    step_us: float | None


class RaceFacts(Struct):
    pairs: int  # Of fresh processes.
    total_us: float
    side_by_side: bool


class Difference(Struct):
    verdict: Verdict
    stage: str | None  # That the verdict is about.
    change: float | None
    change_low: float | None
    change_high: float | None
    limit: float  # A change within this is none.
    per_sample: bool
    base: Side
    new: Side
    warnings: list[str]
    stages: list[StageChangeRow]
    parts: list[ChangeRow]  # Of the job. Their times are for a whole run.
    phases: list[ChangeRow]
    lines: list[LineChangeRow]
    layers: list[LayerChangeRow]
    operators: list[ChangeRow]
    kernels: list[ChangeRow]
    race: RaceFacts | None = None
