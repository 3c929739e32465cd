"""Rare events of a run. Each is one line of JSON in a rank's notes log."""

import re
from typing import Literal, NamedTuple, TypedDict

# A step stalls when it takes so many times its usual length, and so much longer than that too.
STALL_FACTOR = 3.0
STALL_MARGIN_US = 200_000.0
FIRST_STEP_PATIENCE_US = 120e6  # For a step that has none before it to go by.


class Frame(NamedTuple):
    """One frame of a Python stack. In JSON it is a list."""

    file: str
    line: int
    function: str
    is_users: bool  # Neither the standard library, an installed package, nor stepscope.
    is_generator: bool

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"

    @classmethod
    def from_site(cls, site: str | None) -> "Frame | None":
        """Reads a user's line as `about.json` stores it, which is as `str` gives it."""
        found = re.fullmatch(r"(.*):([0-9]{1,9}) in (.*)", site or "", re.DOTALL)
        return cls(found[1], int(found[2]), found[3], True, False) if found else None


class WarningNote(TypedDict):
    note: Literal["warning"]
    text: str


class StallNote(TypedDict):
    """The training thread, seen while a step was overdue."""

    note: Literal["stall"]
    stage: str
    step: int
    phase: str
    elapsed_us: float
    usual_us: float | None  # None until the stage has logged a step.
    stack: list[Frame]  # Outermost first.


CompilationKind = Literal["compile", "recompile", "graph_break", "fallback"]
# What the compiler's cache did. A miss is `lost` where the same graph had been compiled before, or soon will be again.
CacheResult = Literal["hit", "miss", "lost", "off"]
BACKWARD_PASS, CUDA_GRAPH = "its backward pass", "recording a CUDA graph"  # Reasons to compile once more.
LIMIT_REACHED = "the limit of recompilations was reached"  # Then the guard that failed last.


class CompilationNote(TypedDict):
    """Something that `torch.compile` did."""

    note: Literal["compilation"]
    kind: CompilationKind
    start_ns: int  # Since 1970.
    duration_us: float | None  # None for a graph break, whose time is in its function's compile.
    frame: Frame | None
    reason: str | None
    cache: CacheResult | None  # None where Inductor compiled nothing.
    keys: list[str]  # Of the graphs that missed the cache.


class HeldByLayer(TypedDict):
    model: str
    name: str
    held: dict[str, int]  # Bytes by role, with its children's.


class OutOfMemoryNote(TypedDict):
    note: Literal["out_of_memory"]
    stage: str | None
    step: int | None
    phase: str | None
    model: str | None
    layer: str | None
    frame: Frame | None
    device: str | None
    asked_bytes: int | None
    reserved_bytes: int | None
    largest_free_bytes: int | None  # Of the blocks that torch has reserved and no tensor holds.
    held: dict[str, int]  # Bytes by role: parameter, gradient, optimizer, activation and other.
    layers: list[HeldByLayer]


Note = WarningNote | StallNote | CompilationNote | OutOfMemoryNote


def line_of(stack: list[Frame]) -> Frame | None:
    """The innermost line of the user's own, or else of anyone's."""
    return next((frame for frame in reversed(stack) if frame.is_users), stack[-1] if stack else None)


def site_of(stack: list[Frame]) -> str | None:
    return str(line_of(stack)) if stack else None
