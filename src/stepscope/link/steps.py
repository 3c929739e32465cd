"""A trace's steps: from its marks, or else from its optimizer's updates."""

from itertools import pairwise

import numpy as np

from stepscope.format.window import STEP_PREFIX, WindowNotes
from stepscope.link.nesting import rows_of
from stepscope.link.roles import Role, Roles
from stepscope.link.window import TracedStep
from stepscope.read.trace import Indices, Mask, Trace

_STUB_SHARE = 0.1  # Of a usual step's operators, or of its length where there are none.
_WARMUP_RATIO = 2


def traced_steps(
    trace: Trace, has: Roles, notes: WindowNotes | None, is_operator: Mask, nodes: Indices
) -> list[TracedStep]:
    steps = _marked(trace, has)
    if notes is not None:
        whole, compiles = set(notes["steps"]), trace.start[has(Role.COMPILING)]
        # A step that compiles is like no other, and counts only where all do.
        whole = (
            whole - {step.number for step in steps if ((step.start <= compiles) & (compiles < step.end)).any()} or whole
        )
        return [step._replace(is_stub=step.number not in whole) for step in steps]
    steps = steps or _inferred(trace, has, nodes)
    if len(steps) < 2:
        return steps
    edges = np.array([(step.start, step.end) for step in steps])
    lengths = np.diff(edges).ravel()
    sizes = np.diff(np.searchsorted(trace.start[is_operator], edges)).ravel()
    sizes = sizes if sizes[:-1].any() else lengths
    if sizes[-1] < _STUB_SHARE * np.median(sizes[:-1]):
        steps[-1] = steps[-1]._replace(is_stub=True)
    if steps[0].number == 0 and len(steps) > 3 and lengths[0] > _WARMUP_RATIO * np.median(lengths[1:]):
        steps[0] = steps[0]._replace(is_stub=True, is_warmup=True)
    return steps


def _marked(trace: Trace, has: Roles) -> list[TracedStep]:
    steps: list[TracedStep] = []
    for row in rows_of(has(Role.STEP)):
        number = int(trace.names[trace.name[row]].removeprefix(STEP_PREFIX))
        step = TracedStep(number, int(trace.start[row]), int(trace.end[row]), int(trace.thread[row]), is_stub=False)
        if steps and step.start < steps[-1].end:
            if number == steps[-1].number:  # Another thread's copy.
                continue
            steps[-1] = steps[-1]._replace(end=step.start)
        steps.append(step)
    return steps


def _inferred(trace: Trace, has: Roles, nodes: Indices) -> list[TracedStep]:
    """A step begins at the first fetch after an update, or where there are no fetches, as the update ends."""
    updates = rows_of(has(Role.UPDATE))
    if not len(updates):
        return []
    thread = int(trace.thread[updates[0]])
    updates = updates[trace.thread[updates] == thread]
    ends = np.unique(np.maximum.accumulate(trace.end[updates]))
    fetches = rows_of(has(Role.FETCH))
    fetches = trace.start[fetches[trace.thread[fetches] == thread]]
    if len(fetches):
        following = np.unique(np.searchsorted(fetches, np.append(fetches[0], ends)))
        starts = fetches[following[following < len(fetches)]]
    else:
        # Optimizers that step with no backward between them share a step, as do those that take turns in a round.
        names = trace.name[updates[np.searchsorted(trace.end[updates], ends).clip(max=len(updates) - 1)]]
        nodes_before = np.searchsorted(trace.start[nodes], ends)
        closes = np.append(np.diff(nodes_before) > 0, True) & (names == names[-1])
        starts = np.append(trace.start[np.argmax(trace.thread == thread)], ends[closes])
    edges = np.append(starts[starts < ends[-1]], ends[-1]).tolist()
    return [TracedStep(number, start, end, thread, False) for number, (start, end) in enumerate(pairwise(edges))]
