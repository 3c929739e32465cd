"""Where a rank of a distributed job was last seen. It is replaced every second, so it outlasts a kill."""

from typing import Literal, TypedDict

from stepscope.format.notes import STALL_FACTOR, Frame

_SHORTEST_HANG_US = 5e6


class Whereabouts(TypedDict):
    seen_ns: int  # Since 1970.
    stage: str | None
    step: int | None
    phase: str | None
    stack: list[Frame]  # Outermost first. After an error, where that was raised.
    still_us: float  # Since the loop last made a call that the step clock sees.
    usual_us: float | None  # A recent step.
    error: Literal["own", "peer"] | None  # A peer's is one that a collective raised.


def hang_us(usual_us: float | None) -> float:
    """A rank that is still for this long has stopped."""
    return max(_SHORTEST_HANG_US, STALL_FACTOR * (usual_us or 0))
