"""Arithmetic done, and how fast."""

from msgspec import Struct


class RooflineRow(Struct):
    """An operator at one shape. Sums over all that was traced."""

    rank: int
    stage: str | None
    name: str
    shapes: str
    calls: int
    flops: float
    bytes: float
    time_us: float  # On the device, where it ran on one.
    flops_per_second: float | None
    flops_per_byte: float | None


class UtilisationRow(Struct):
    rank: int
    stage: str
    flops: float  # For each step.
    flops_per_second: float  # Over the mean baseline step.
    peak_flops_per_second: float | None
    peak_bytes_per_second: float | None
    utilisation: float | None
    method: str = "operators"  # Or tokens. That, and operators with any share uncounted, give a lower bound.
    uncounted: float | None = None  # The share of the arithmetic's time that is in kernels with no formula.
