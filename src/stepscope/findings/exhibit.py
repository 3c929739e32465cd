"""What backs a finding up: a kind of thing that was measured, and the names of those to look at."""

from enum import Enum
from typing import NamedTuple

from stepscope.format.notes import Frame
from stepscope.format.step_log import PHASES
from stepscope.link.stacks import function_name


class Shown(Enum):
    """Beside each is what its names are of."""

    LINES = "lines"  # The finding's own line, or a library's function under the user's line.
    LAYERS = "layers"
    OPERATORS = "operators"
    KERNELS = "kernels"
    SPANS = "spans"
    COPIES = "copies"
    DEVICES = "devices"  # No names.
    CRITICAL_PATH = "critical_path"  # No names: its time in no operator.
    STEPS = "steps"  # A phase, or one of the clock's counters.
    MEMORY = "memory"  # Host or device.
    JOB = "job"  # A stage.
    COMPILATIONS = "compilations"  # Kinds.
    BALANCE = "balance"  # Ranks.
    COLLECTIVES = "collectives"
    RANKS = "ranks"  # No names: the cores and threads of the finding's rank.


class Exhibit(NamedTuple):
    shown: Shown
    names: tuple[str, ...] = ()


def in_phase(phase: int) -> Exhibit:
    return Exhibit(Shown.STEPS, (PHASES[phase],))


def on_line(frame: Frame) -> Exhibit:
    return Exhibit(Shown.LINES, () if frame.is_users else (function_name(frame),))


def on_line_or_phase(frame: Frame | None, phase: int) -> Exhibit:
    return on_line(frame) if frame else in_phase(phase)


def of_ranks(*ranks: int) -> Exhibit:
    return Exhibit(Shown.BALANCE, tuple(map(str, ranks)))
