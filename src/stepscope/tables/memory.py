"""What holds the memory."""

from msgspec import Struct


class MemoryRow(Struct):
    """A device at its peak."""

    rank: int
    device: str  # cpu, or such as cuda:0
    peak_bytes: int
    parameter_bytes: int | None
    gradient_bytes: int | None
    optimizer_bytes: int | None
    activation_bytes: int | None
    other_bytes: int | None
    stage: str | None
    step: int | None
    phase: str | None
    layer: str | None
    is_lower_bound: bool = False  # The trace does not say what was held before it began.


class MemoryCurveRow(Struct):
    """A point in the step that holds the peak."""

    rank: int
    device: str
    time_us: float  # Since the step began.
    bytes: int
    phase: str | None


class CheckpointingRow(Struct):
    """A layer worth recomputing, best first."""

    rank: int
    stage: str | None
    model: str
    name: str
    freed_bytes: float
    added_us: float


class OutOfMemoryRow(Struct):
    """What was held when an allocation failed."""

    rank: int
    error: int  # From 0 on each rank.
    stage: str | None
    step: int | None
    phase: str | None
    model: str | None
    layer: str | None
    file: str | None
    line: int | None
    device: str | None
    asked_bytes: int | None
    allocated_bytes: int
    reserved_bytes: int | None
    largest_free_bytes: int | None
    parameter_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    activation_bytes: int | None
    other_bytes: int


class HeldMemoryRow(Struct):
    """A layer's part of that, with its children's."""

    rank: int
    error: int
    model: str
    name: str
    parameter_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    activation_bytes: int | None
