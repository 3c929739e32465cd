"""Where the whole job's time goes. Times are over the whole run."""

from msgspec import Struct


class JobRow(Struct):
    rank: int
    part: str
    stage: str | None
    total_us: float | None


class ActivityRow(Struct):
    rank: int
    part: str
    stage: str | None
    activity: str
    total_us: float


class LineRow(Struct):
    rank: int
    process: str
    part: str
    stage: str | None
    phase: str | None
    file: str | None  # Null for time that is on no line.
    line: int | None
    function: str | None
    callee: str | None
    total_us: float
    cpu_us: float | None
    device_us: float | None


class LibraryRow(Struct):
    """A library's function, under a line that runs whole steps, such as `trainer.train()`."""

    rank: int
    part: str
    stage: str | None
    phase: str | None
    file: str
    line: int
    function: str
    total_us: float


class LayerLineRow(Struct):
    """A line that runs inside a layer, and in none of its children."""

    rank: int
    stage: str | None
    model: str
    layer: str
    file: str
    line: int
    share: float  # Of the forward time that has both a layer and a line.


class SourceRow(Struct):
    file: str
    line: int
    text: str
