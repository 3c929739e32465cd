"""Dear places in the user's code, each as large as one change would mend."""

from collections.abc import Callable, Container, Iterator
from itertools import takewhile
from typing import NamedTuple

from stepscope.analysis.lines.samples import Sampled, Samples, cpu_us, grouped, main_callee, total_us
from stepscope.format.notes import Frame
from stepscope.format.samples import MAIN, STEPS
from stepscope.link.stacks import Activity, Stack

Path = tuple[Frame, ...]
MOST = 0.5
_FEWEST_SAMPLES = 10
ABOUT_A_SPOT = (
    "Most of it is inside {callee}.",
    "{waits:if}It mostly waits, and does not compute.",
    "It is called from {caller}.",
)


class Spot(NamedTuple):
    """A line with all that it calls."""

    call: Frame
    frame: Frame  # The line below it that takes most of its time, or else its own.
    rows: list[Sampled]

    @property
    def us(self) -> float:
        return total_us(self.rows)

    @property
    def is_sure(self) -> bool:
        return sum(row.samples for row in self.rows) >= _FEWEST_SAMPLES

    @property
    def cpu_share(self) -> float:
        """1 where that was not measured."""
        return 1 if (cpu := cpu_us(self.rows)) is None else cpu / (self.us or 1)

    @property
    def waits(self) -> bool:
        return sum(row.us * row.waiting for row in self.rows) > MOST * self.us

    def is_mostly(self, activity: Activity) -> bool:
        return total_us(row for row in self.rows if row.stack.activity is activity) > MOST * self.us

    @property
    def figures(self) -> dict[str, object]:
        caller = None if self.call[:2] == self.frame[:2] else self.call
        return {"callee": main_callee(self.rows), "waits": self.waits, "caller": caller}


def trunk_of(samples: Samples, needed: list[Sampled]) -> set[Path]:
    """Every chain of calls that leads to work that is needed. Such a line cannot go as a whole.

    Work that is brief may have no sample. What calls the last line that all sampled steps share leads to it too.
    """
    stacks = {row.stack for row in samples.rows if (row.process, row.part) == (MAIN, STEPS) and row.stack.line}
    by_depth = map(set, zip(*map(samples.path, stacks), strict=False))
    shared = tuple(frame for (frame,) in takewhile(lambda frames: len(frames) == 1, by_depth))
    paths = {shared[:-1], *(samples.path(row.stack) for row in needed)}
    return {path[:end] for path in paths for end in range(1, len(path) + 1)}


def spots(
    rows: list[Sampled], path_of: Callable[[Stack], Path], trunk: Container[Path] = (), depth: int = 0
) -> list[Spot]:
    """The dearest first. Each is an outermost line off the trunk, or a call below it that has most of its time."""
    return sorted(_spots(rows, path_of, trunk, depth), key=lambda spot: -spot.us)


def _spots(rows: list[Sampled], path_of: Callable[[Stack], Path], trunk: Container[Path], depth: int) -> Iterator[Spot]:
    deep_enough = (row for row in rows if len(path_of(row.stack)) > depth)
    for call, own in grouped(deep_enough, lambda row: path_of(row.stack)[depth]).items():
        by_line = grouped(own, lambda row: path_of(row.stack)[-1][:2])
        dearest = max(by_line.values(), key=total_us)
        if path_of(own[0].stack)[: depth + 1] in trunk:
            yield from _spots(own, path_of, trunk, depth + 1)
            if here := [row for row in own if len(path_of(row.stack)) == depth + 1]:
                yield Spot(call, call, here)
        elif total_us(dearest) >= MOST * total_us(own):
            path = path_of(dearest[0].stack)
            yield Spot(call, next(frame for frame in path if frame[:2] == path[-1][:2]), own)
        elif (inner := spots(own, path_of, trunk, depth + 1)) and inner[0].us >= MOST * total_us(own):
            yield from inner
        else:
            yield Spot(call, call, own)
