"""What goes wrong late in a run."""

from msgspec import Struct


class StallRow(Struct):
    rank: int
    stage: str
    step: int
    duration_us: float  # So far, for a step that never ended.
    usual_us: float | None
    phase: str | None
    where: str | None
    ended: bool
    file: str | None = None  # With the line, the parts of `where`.
    line: int | None = None


class SlowdownRow(Struct):
    """A layer or operator in a window traced because steps had slowed, beside the stage's first window.

    Times are for each step, and a layer's leave out its children's. Within a kind, the largest change is first.
    """

    rank: int
    stage: str
    step: int  # The later window's first.
    kind: str  # step, phase, layer or operator
    model: str | None
    name: str | None
    base_us: float | None
    new_us: float | None
    change_us: float
