"""The time that graph breaks leave outside compiled code."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from stepscope.analysis.host import in_phases
from stepscope.analysis.intervals import Intervals, covered, intersection, joined, subtraction, union
from stepscope.analysis.recording import Recording
from stepscope.format.notes import Frame
from stepscope.format.step_log import FORWARD, OTHER
from stepscope.link.nesting import covering
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.read.trace import NONE


def eager_stretches(recording: Recording, window: Window) -> dict[Frame, Intervals]:
    """By the line of the break. They lie between a graph and the one that resumes it, or in a compiled module's call.

    There a stretch goes to the break that was passed last, or else to the one that comes next.
    """
    breaks = (
        note["frame"] for note in recording.notes if note["note"] == "compilation" and note["kind"] == "graph_break"
    )
    if window.notes is None or (first_break := next(filter(None, breaks), None)) is None:
        return {}
    trace, runs = window.trace, window.compiled.runs if window.compiled else []
    is_compiled = np.array([layer.get("compiled", False) for layer in window.notes["layers"]], dtype=np.bool_)
    calls = window.forward_calls[is_compiled[window.layer[window.forward_calls]]]
    calls_within = union(trace.start[calls], trace.end[calls])
    between = [
        (trace.end[before.row], trace.start[after.row])
        for before, after in pairwise(runs)
        if after.is_resumed and window.step[before.row] == window.step[after.row] != NONE
    ]
    under = joined(calls_within, union(*np.array(between, dtype=np.int64).reshape(-1, 2).T))
    eager = subtraction(under, covered(trace, window.has(Role.GRAPH_MARK, Role.COMPILING, Role.PAUSE)))
    eager = intersection(eager, in_phases(window, FORWARD, OTHER))

    broken = [run for run in runs if run.ends_at is not None]
    ends = trace.end[[run.row for run in broken]]
    whole = joined(under, covered(trace, window.has(Role.GRAPH_MARK)))
    call_of_break, call = covering(*whole, ends - 1).tolist(), covering(*whole, eager.start).tolist()
    # A function that could not be resumed has no graph that ends at its break.
    has_fallback = any(note["note"] == "compilation" and note["kind"] == "fallback" for note in recording.notes)
    places = defaultdict(list)
    for place, passed in enumerate(np.searchsorted(ends, eager.start, side="right").tolist()):
        near = [each for each in (passed - 1, passed) if 0 <= each < len(broken) and call_of_break[each] == call[place]]
        if line := broken[near[0]].ends_at if near else first_break if has_fallback else None:
            places[line].append(place)
    return {line: Intervals(eager.start[own], eager.end[own]) for line, own in places.items()}
