"""One window as a rule sees it, and what its stretches of time cost a step that is not traced."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepscope.analysis.intervals import Intervals, intersection, length, length_within, subtraction, union
from stepscope.analysis.lines.samples import total_us
from stepscope.analysis.lines.traced import ns_by_line
from stepscope.analysis.replay.replay import Change, saved_us
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import SMALLEST_SAVING
from stepscope.findings.timeline import Timeline
from stepscope.format.notes import Frame
from stepscope.format.step_log import FORWARD, OTHER
from stepscope.link.stacks import Stack
from stepscope.read.trace import NONE, Mask, Times

# Past this, a traced phase is longer for some other reason than its events.
_MOST_US_PER_EVENT = 3.0
# Of a traced stretch. Tracing slows large operators too, through the caches, so the rest is shared out by time.
_MOST_OVERHEAD = 0.2
# A window can hold more or fewer checkpoints and collections than the run does, which says nothing of its operators.
_MOST_DRIFT = 1.5
_ENOUGH_SAMPLES = 100
_MOST_NAMES = 50


class Traced:
    """It never changes. `unexplained` is the time of the whole steps that no earlier rule has explained."""

    def __init__(self, stage: Stage, timeline: Timeline, explained: Intervals) -> None:
        self.stage, self.timeline, self.window, self.trace = stage, timeline, timeline.window, timeline.trace
        self.has, self.steps = self.window.has, self.window.whole_steps
        whole = np.array([(step.start, step.end) for step in self.window.steps if not step.is_stub])
        self.unexplained = subtraction(subtraction(union(*whole.T), timeline.hiccups), explained)

    def between(self, start: Times, end: Times) -> Intervals:
        return intersection(union(start, end), self.unexplained)

    def inside(self, rows: Times | Mask) -> Intervals:
        return self.between(self.trace.start[rows], self.trace.end[rows])

    def around(self, calls: Mask) -> Intervals:
        """These of the timeline's calls, with the Python that led to each."""
        return self.between(self.timeline.lead_in[calls], self.timeline.end[calls])

    def during(self, *phases: int) -> Intervals:
        return intersection(self.timeline.in_phases(*phases), self.unexplained)

    def is_unexplained(self, rows: Times) -> Mask:
        return length_within(self.unexplained, self.trace.start[rows], self.trace.end[rows]) > 0

    def traced_us(self, stretches: Intervals) -> float:
        return length(stretches) / 1e3 / self.steps

    def untraced_us(self, stretches: Intervals) -> float:
        """The clock says how long each phase really is. What tracing added is shared out by where the events are."""
        total_us = 0.0
        for phase, clock_us in enumerate(self.stage.host_phases_us if length(stretches) else ()):
            own = intersection(whole := self.timeline.in_phases(phase), stretches)
            own_us, whole_us = self.traced_us(own), self.traced_us(whole)
            if own_us and clock_us is not None:
                own_events, events = (
                    max(self.timeline.events_in(*each).sum() / self.steps, 1) for each in (own, whole)
                )
                each_us = min(
                    max(whole_us - clock_us, 0) / events, _MOST_US_PER_EVENT, _MOST_OVERHEAD * own_us / own_events
                )
                drift = np.clip(clock_us / (whole_us - each_us * events or np.nan), 1 / _MOST_DRIFT, _MOST_DRIFT)
                own_us = float(np.fmin((own_us - each_us * own_events) * drift, clock_us))
            total_us += own_us
        return total_us

    def sampled_us(self, stretches: Intervals) -> float:
        """Like `untraced_us`, for stretches that are whole lines. Their samples are surer than a window."""
        traced_us, lines = self.untraced_us(stretches), ns_by_line(self.window, stretches)
        rows = [row for phase in (FORWARD, OTHER) for row in self.stage.sampled(phase) if row.stack.line in lines]
        return min(traced_us, total_us(rows)) if sum(row.samples for row in rows) >= _ENOUGH_SAMPLES else traced_us

    def work_us(self, stretches: Intervals) -> float:
        """What the work of these stretches costs a step: on the host, or on the device if that is more."""
        work, start = self.window.work, self.trace.start
        launch = self.window.launch[work]
        launched = work[(launch != NONE) & (length_within(stretches, start[launch], start[launch] + 1) > 0)]
        host_us = self.untraced_us(stretches)
        if self.stage.idle_us is None:
            return host_us
        return max(min(host_us, self.stage.idle_us), self.trace.duration[launched].sum() / 1e3 / self.steps)

    def exposed_us(self, stretches: Intervals, cost_us: float, kept: float = 0.0) -> float:
        """How much shorter a step gets when these stretches, of untraced length `cost_us`, shrink to `kept`."""
        host_us = cost_us * (1 - kept)
        if self.stage.idle_us is None or not self.could_matter(host_us):
            return host_us
        return min(host_us, self.replayed_us(Change(*stretches, host_factor=kept)))

    def replayed_us(self, change: Change) -> float:
        """What a change of the host's work saves with a device. Tracing slows the host, so this is an upper bound."""
        idle_us = self.stage.idle_us or 0
        return max(min(saved_us(self.window, change), idle_us), 0) if self.could_matter(idle_us) else 0

    def could_matter(self, cost_us: float) -> bool:
        """A replay takes long, so it is spared for what is too small to be a finding."""
        return cost_us >= SMALLEST_SAVING * self.stage.step_us

    def stacks(self, within: Intervals) -> list[list[Frame]]:
        """The samples of the training thread's stack in these stretches, each with its outermost frame first."""
        samples = self.window.notes and self.window.notes.get("stack_samples")
        if not samples:
            return []
        frames = [Frame(*frame) for frame in samples["frames"]]
        times = np.array(samples["times_ns"], dtype=np.int64) - self.trace.base_ns
        chosen = np.flatnonzero(length_within(within, times, times + 1))
        return [[frames[frame] for frame in samples["stacks"][samples["samples"][index]]] for index in chosen]

    def named(self, shown: Shown, rows: Times | Mask) -> Exhibit:
        """The names of these spans, the dearest first."""
        times = np.bincount(self.trace.name[rows], self.trace.duration[rows] + 1)
        return Exhibit(shown, tuple(self.trace.names[name] for name in _dearest(times)))

    def operators_in(self, stretches: Intervals) -> Exhibit:
        return self.named(Shown.OPERATORS, self._calls_in(stretches))

    def layers_in(self, stretches: Intervals) -> Exhibit:
        """Those that work in these stretches, or else the operators."""
        calls = self._calls_in(stretches)
        times = np.bincount(self.window.layer[calls] + 1, self.trace.duration[calls] + 1)[1:]
        names = tuple(self.window.layers[layer].name for layer in _dearest(times))
        return Exhibit(Shown.LAYERS, names) if names else self.operators_in(stretches)

    def _calls_in(self, stretches: Intervals) -> Times:
        return self.timeline.calls[length_within(stretches, self.timeline.start, self.timeline.end) > 0]

    def commonest_line(self, within: Intervals) -> Frame | None:
        seen = ns_by_line(self.window, within) or Counter(filter(None, map(users_frame, self.stacks(within))))
        line, samples = seen.most_common(1)[0][0] if seen else None, self.stage.samples
        if line not in samples.drivers:
            return line
        under = Counter(path[-1] for stack in self.stacks(within) if (path := samples.path(Stack(stack))))
        return under.most_common(1)[0][0] if under else line


def _dearest(times: NDArray[Any]) -> list[int]:
    return [index for index in np.argsort(-times, kind="stable")[:_MOST_NAMES].tolist() if times[index]]


def users_frame(stack: list[Frame]) -> Frame | None:
    return next((frame for frame in reversed(stack) if frame.is_users), None)
