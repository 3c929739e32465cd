"""Time in no operator."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from stepscope.analysis.intervals import Intervals
from stepscope.analysis.lines.traced import lines_of
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Exhibit, Shown, on_line
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.spots import ABOUT_A_SPOT
from stepscope.findings.timeline import LONGEST_CALL_GAP_NS, idle_stretches
from stepscope.findings.traced import Traced, users_frame
from stepscope.format.notes import Frame
from stepscope.format.step_log import FORWARD, OTHER
from stepscope.link.names import python_frame
from stepscope.read.trace import Kind

_STOPS = ("gc_us", "checkpoint_us", "compile_us", "queued_us")  # Other rules' time, which may be in no operator too.
_LEAST_LEFT = 0.2  # Of the gaps. What is left after taking off a long stop is mostly the error of that.
_MOST_FUNCTIONS = 3
_SMALLEST_SHARE = 0.06  # Of the step. Less can be the gaps that a busy machine leaves in a few traced steps.
_GAPS_LOOKED_UP = 40

PYTHON = Cause(
    "python-time",
    "Python runs between operators",
    (
        "{cost:time} of a step is in no operator.",
        "{has_no_line:if}A trace with stacks would show the line.",
        *ABOUT_A_SPOT,
    ),
)
MOVE_IT = Remedy("Do this on tensors, less often, or in a background thread.", assumptions.MOVED_PYTHON)


def python_time(seen: Traced) -> Iterator[Finding]:
    """For a window that shows no lines. With no operators recorded, all time would look like Python's."""
    if seen.stage.samples.rows and lines_of(seen.window):
        return
    # Backward's gaps are waits for other threads.
    traced_us = seen.traced_us(gaps := idle_stretches(seen.window, seen.during(FORWARD, OTHER)))
    users_share = 1 - _stopped_us(seen) / traced_us if traced_us and len(seen.timeline.calls) else 0
    if users_share < _LEAST_LEFT:
        return
    exposed_us = seen.exposed_us(gaps, gaps_us := seen.untraced_us(gaps))
    for frame, share in _functions(seen, gaps)[:_MOST_FUNCTIONS]:
        if (cost_us := gaps_us * users_share * share) >= _SMALLEST_SHARE * seen.stage.step_us:
            figures, function = {"has_no_line": frame is None}, frame.function if frame else None
            exhibit, avoidable_us = _exhibit(seen, frame), exposed_us * cost_us / gaps_us
            yield Finding(PYTHON, MOVE_IT, exhibit, cost_us, figures, avoidable_us, frame=frame, subject=function)


def _exhibit(seen: Traced, frame: Frame | None) -> Exhibit:
    if frame and frame.is_users and seen.stage.samples.rows:
        return on_line(frame)
    spans = tuple(name for name in seen.trace.names if frame and python_frame(name) == frame)
    return Exhibit(Shown.SPANS, spans) if spans else Exhibit(Shown.CRITICAL_PATH)


def _stopped_us(seen: Traced) -> float:
    steps = seen.stage.steps
    traced = steps.in_stage(seen.stage.name) & np.isin(steps.step, [step.number for step in seen.window.steps])
    return sum(float(np.nansum(steps.counters[name][traced])) for name in _STOPS if name in steps.counters) / seen.steps


def _functions(seen: Traced, gaps: Intervals) -> list[tuple[Frame | None, float]]:
    """For each function seen in the gaps, its busiest line and its share, largest first."""
    stops = {seen.stage.facts.get("checkpoint_site"), seen.stage.facts.get("collect_site")}
    sampled = [(frame, 1) for stack in seen.stacks(gaps) if str(frame := users_frame(stack) or stack[-1]) not in stops]
    functions: dict[tuple[str, str], Counter[Frame]] = defaultdict(Counter)
    for frame, weight in sampled or _traced_functions(seen, gaps):
        functions[frame.file, frame.function][frame] += weight
    total, ranked = sum(map(Counter.total, functions.values())), sorted(functions.values(), key=Counter.total)[::-1]
    return [(lines.most_common(1)[0][0], lines.total() / total) for lines in ranked] or [(None, 1.0)]


def _traced_functions(seen: Traced, gaps: Intervals) -> Iterator[tuple[Frame, int]]:
    """In a trace with stacks: the innermost Python function around most of each of the longest gaps."""
    trace = seen.trace
    rows = np.flatnonzero((trace.kind == Kind.PYTHON) & (trace.thread == seen.window.steps[0].thread))
    rows = rows[trace.end[rows] - trace.start[rows] > LONGEST_CALL_GAP_NS / 2]
    for gap in np.argsort(gaps.start - gaps.end)[:_GAPS_LOOKED_UP]:
        start, end = gaps.start[gap], gaps.end[gap]
        around = rows[np.minimum(trace.end[rows], end) - np.maximum(trace.start[rows], start) > (end - start) / 2]
        if frame := next(filter(None, (python_frame(trace.names[name]) for name in trace.name[around[::-1]])), None):
            yield frame, int(end - start)
