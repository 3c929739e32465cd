"""Which of a line's time is no part of training, by what a window shows that it runs."""

from collections import Counter

import numpy as np

from stepscope.analysis.host import in_phases
from stepscope.analysis.intervals import Intervals, covered, intersection, joined, length_within, subtraction, union
from stepscope.analysis.lines.samples import Sampled
from stepscope.analysis.lines.traced import lines_of, summed
from stepscope.findings.evidence import Stage
from stepscope.findings.spots import MOST
from stepscope.findings.timeline import idle_stretches
from stepscope.format.notes import Frame
from stepscope.format.step_log import FORWARD, OPTIMIZER, OTHER
from stepscope.link.lines import TracedLines
from stepscope.link.roles import ARITHMETIC, COLLECTIVES, Role
from stepscope.link.stacks import Activity, Stack
from stepscope.link.window import Window
from stepscope.read.trace import NONE

_WAITS = (*COLLECTIVES, Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.COPY_CALL)


class MakeUp:
    """How much of each line is in no operator, and how much is no part of training, in the steps that show lines."""

    def __init__(self, stage: Stage) -> None:
        self._drivers = stage.samples.drivers
        self._whole, self._python, self._spare = Counter[Frame](), Counter[Frame](), Counter[Frame]()
        self._after_update: set[Frame] = set()
        for window in stage.windows:
            if (lines := lines_of(window)) is None:
                continue
            trace, shown = window.trace, in_phases(window, FORWARD, OTHER)
            shown = subtraction(shown, covered(trace, window.has(Role.PAUSE)))
            waits = window.has(*ARITHMETIC, *_WAITS)
            learns = union(lines.start[lines.makes_nodes], lines.end[lines.makes_nodes])
            chores = subtraction(in_phases(window, OTHER), joined(learns, covered(trace, np.flatnonzero(waits))))
            idle = idle_stretches(window, shown)
            for sums, stretches in ((self._whole, shown), (self._python, idle), (self._spare, joined(idle, chores))):
                sums.update(
                    summed(lines, lines.line, length_within(intersection(stretches, shown), lines.start, lines.end))
                )

            self._after_update |= _only_after_updates(window, lines, covered(trace, window.has(*_WAITS)))

    def follows_update(self, stack: Stack) -> bool:
        """Such work, as for an accuracy, is no part of training even where it runs the model."""
        return stack.line not in self._drivers and not self._after_update.isdisjoint(stack.outside_model)

    def spare_share(self, row: Sampled) -> float:
        """Of a sample's time, the share that is no part of training, and that no other rule is about."""
        stack = row.stack
        if stack.activity in (None, Activity.TRAINING) and row.phase == "forward" and self.follows_update(stack):
            return 1
        if (
            stack.line is None
            or stack.is_in_generated_code
            or stack.activity not in (None, Activity.LOGGING, Activity.LOADING)
        ):
            return 0
        if stack.line in self._whole and stack.line not in self._drivers:
            return self._spare[stack.line] / self._whole[stack.line]
        # No window shows this line. It may run only now and then, or be a library's.
        is_torchs = stack.is_in_torch or stack.frames[-1].is_users or (stack.library and row.phase == "forward")
        is_rare = bool(self._whole) and row.phase == "other" and not stack.is_in_torch
        return float(is_rare or not is_torchs or (row.waiting > MOST and not stack.is_in_torch))

    def python_share(self, row: Sampled) -> float:
        line = row.stack.line
        if line is None or line not in self._whole or line in self._drivers:
            return 0
        return (
            0 if row.phase == "forward" and self.follows_update(row.stack) else self._python[line] / self._whole[line]
        )


def _only_after_updates(window: Window, lines: TracedLines, waits: Intervals) -> set[Frame]:
    """Lines that run only once their step has made its last update, and that neither learn nor wait."""
    updates = np.flatnonzero(window.phase_of_stretch == OPTIMIZER)
    last_end = np.full(len(window.steps) + 1, np.iinfo(np.int64).max)
    last_end[window.step_of_stretch[updates]] = window.phase_end[updates]
    is_late = window.phase_start >= last_end[window.step_of_stretch]
    if not (is_late & (window.phase_of_stretch == FORWARD)).any():
        return set()
    step, lengths = window.steps_at(lines.start), lines.end - lines.start
    is_after = lines.start >= last_end[step]
    is_needed = (step != NONE) & (
        ~is_after | lines.makes_nodes | (length_within(waits, lines.start, lines.end) > MOST * lengths)
    )
    if (is_needed & (lines.line == NONE) & np.isin(step, step[is_after])).any():  # Some were not followed.
        return set()
    after, needed = (set(summed(lines, lines.line, chosen.astype(np.int64))) for chosen in (is_after, is_needed))
    return after - needed
