"""Which of the user's lines run inside which layer."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from stepscope.analysis.compiled.kernels import kernel_times
from stepscope.analysis.grouping import grouped_sums
from stepscope.analysis.lines.traced import lines_of
from stepscope.analysis.recording import Recording
from stepscope.format.notes import Frame
from stepscope.link.nesting import covering, look_up
from stepscope.link.window import Window
from stepscope.read.trace import NONE
from stepscope.tables.lines import LayerLineRow

_Stay = tuple[int, Frame, float]  # A layer, a line, and the nanoseconds in both.


def layer_line_rows(recording: Recording) -> list[LayerLineRow]:
    """Within a stage, the dearest first."""
    by_stage: dict[str | None, Counter[tuple[str, str, str, int]]] = defaultdict(Counter)
    for window in recording.windows:
        for index, frame, ns in (*_followed(window), *_compiled(window)):
            layer = window.layers[index]
            by_stage[window.stage][layer.model, layer.name, frame.file, frame.line] += max(round(ns), 1)
    totals = {stage: times.total() for stage, times in by_stage.items()}
    return [
        LayerLineRow(recording.rank, stage, *place, ns / totals[stage])
        for stage, times in by_stage.items()
        for place, ns in times.most_common()
    ]


def _followed(window: Window) -> Iterator[_Stay]:
    """Time is cut wherever the line changes, or a layer's call begins or ends."""
    calls, trace = window.forward_calls, window.trace
    if (lines := lines_of(window)) is None or not len(calls):
        return
    # Of calls that end at one moment, the innermost ends first.
    edges = np.concatenate([trace.end[calls[::-1]], trace.start[calls]])
    owners = np.concatenate([look_up(window.layer, window.parent[calls[::-1]]), window.layer[calls]])
    order, cuts = np.argsort(edges, kind="stable"), np.union1d(edges, np.append(lines.start, lines.end))
    layer = np.append(NONE, owners[order])[np.searchsorted(edges[order], cuts[:-1], side="right")]
    line = look_up(lines.line, covering(lines.start, lines.end, cuts[:-1]))
    for (index, frame), (ns,) in grouped_sums((layer, line), (np.diff(cuts),)):
        if NONE not in (index, frame):
            yield index, lines.frames[frame], ns


def _compiled(window: Window) -> Iterator[_Stay]:
    for kernel, (_, host_ns, device_ns) in kernel_times(window, window.in_whole_step):
        for part in () if kernel.is_backward else kernel.parts:
            if part.layers and part.line is not None and part.line.is_users:
                yield part.layers[-1], part.line, part.share * (device_ns or host_ns) / window.whole_steps
