"""What windows add to the samples: backward time by the forward line, and device time by the launching line."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stepscope.analysis.host import in_phases
from stepscope.analysis.intervals import Intervals, length_within, subtraction
from stepscope.analysis.lines.compiled import compiled_ns
from stepscope.analysis.recording import Recording
from stepscope.analysis.remembering import once_for_each
from stepscope.format.notes import Frame
from stepscope.format.step_log import BACKWARD, PHASES
from stepscope.link.lines import TracedLines, traced_lines
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.read.trace import NONE, Indices, Mask, Times
from stepscope.tables.steps import Floats

lines_of = once_for_each(traced_lines)


def ns_by_line(window: Window, within: Intervals) -> Counter[Frame]:
    """The host's time in these stretches. In backward, a line has the time of the nodes that it made."""
    if (lines := lines_of(window)) is None:
        return Counter()
    trace, elsewhere = window.trace, subtraction(within, in_phases(window, BACKWARD))
    in_backward = window.phase[lines.nodes] == BACKWARD
    of_nodes = length_within(within, trace.start[lines.nodes], trace.end[lines.nodes]) * in_backward
    return summed(lines, lines.line, length_within(elsewhere, lines.start, lines.end)) + summed(
        lines, lines.line_of_node, of_nodes
    )


def summed(lines: TracedLines, line: Indices, ns: Times) -> Counter[Frame]:
    found: Counter[Frame] = Counter()
    for frame, total in zip(lines.frames, np.bincount(line + 1, ns, len(lines.frames) + 1)[1:].tolist(), strict=True):
        found[frame] += int(total)
    return +found


def backward_us(recording: Recording, stage: str) -> dict[Frame, float]:
    """Over the whole run. What is left of the phase is autograd's own, between nodes."""
    found: Counter[Frame] = Counter()
    clock_us = _without_compiling(recording, stage, BACKWARD)
    for window, nearest in _windows(recording, stage):
        if (lines := lines_of(window)) is None:
            by_line, steps = compiled_ns(window, BACKWARD), np.flatnonzero([not step.is_stub for step in window.steps])
        else:
            known = lines.nodes[has_line := (lines.line_of_node != NONE) & (window.phase[lines.nodes] == BACKWARD)]
            by_line, steps = (
                summed(lines, lines.line_of_node[has_line], window.trace.duration[known]),
                window.step[known],
            )
        stretches = np.isin(window.step_of_stretch, steps) & (window.phase_of_stretch == BACKWARD)
        whole_ns = max((window.phase_end - window.phase_start)[stretches].sum(), by_line.total())
        found.update({frame: ns / whole_ns * clock_us[nearest].sum() for frame, ns in by_line.items()})
    return {frame: float(us) for frame, us in found.items()}


def compiled_shares(recording: Recording, stage: str, phase: int) -> dict[Frame, float]:
    """Each line's share of the time in generated code."""
    found: Counter[Frame] = Counter()
    whole_ns = 0
    for window in (each for each in recording.windows_of(stage) if each.compiled):
        is_code = window.has(Role.GENERATED_CODE) & window.in_whole_step & (window.phase == phase)
        found, whole_ns = found + compiled_ns(window, phase), whole_ns + int(window.trace.duration[is_code].sum())
    return {frame: ns / max(whole_ns, found.total()) for frame, ns in found.items()}


def device_us(recording: Recording, stage: str) -> dict[tuple[str, Frame], float]:
    """By phase and line, over the whole run."""
    found: Counter[tuple[str, Frame]] = Counter()
    for window, nearest in _windows(recording, stage):
        # A later step's first launches may have a line too, but not all of them.
        first = next(index for index, step in enumerate(window.steps) if not step.is_stub)
        for index, phase in enumerate(PHASES):
            if (lines := lines_of(window)) is None:
                by_line, steps = compiled_ns(window, index, on_device=True), window.whole_steps
            else:
                own = (window.step[window.work] == first) & (window.phase[window.work] == index)
                by_line, steps = summed(lines, lines.line_of_work[own], window.trace.duration[window.work[own]]), 1
            found.update({(phase, frame): ns / 1e3 * nearest.sum() / steps for frame, ns in by_line.items()})
    return {key: float(us) for key, us in found.items()}


def _without_compiling(recording: Recording, stage: str, phase: int) -> Floats:
    """The clock's time for a phase. A step that compiled counts as a usual one."""
    steps = recording.steps
    clock_us, compiles = np.nan_to_num(steps.host_phases_us[:, phase]), steps.counters.get("compile_us", 0) > 0
    return np.where(compiles, np.minimum(clock_us, np.median(clock_us[steps.baseline(stage)])), clock_us)


def _windows(recording: Recording, stage: str) -> Iterator[tuple[Window, Mask]]:
    """Those that show lines. Each speaks for the stage's steps that lie nearest to it."""
    steps = recording.steps
    shown = [each for each in recording.windows_of(stage) if each.whole_steps and (lines_of(each) or each.compiled)]
    shown.sort(key=lambda window: window.steps[0].number)
    firsts = np.array([window.steps[0].number for window in shown])
    nearest = np.searchsorted((firsts[:-1] + firsts[1:]) / 2, steps.step)
    for index, window in enumerate(shown):
        yield window, steps.in_stage(stage) & (nearest == index)
