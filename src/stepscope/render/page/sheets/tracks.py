"""Which track of the timeline each span lies on, and under what name."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepscope.format.step_log import PHASES
from stepscope.link.names import users_name
from stepscope.link.roles import COMPILED_MARKS, Role
from stepscope.link.window import Window
from stepscope.read.trace import DEVICE_WORK, HOST_KINDS, NONE, Kind, Mask

Integers = NDArray[np.int64]
_STEPS, _PHASES, _LAYERS = range(3)


@dataclass(frozen=True)
class Spans:
    """Sorted by start, and the outer first among equals."""

    tracks: list[dict[str, Any]]
    names: list[str]
    start: Integers
    end: Integers
    track: Integers
    name: Integers
    phase: Integers
    layer: Integers
    step: Integers  # Into the window's steps.
    row: Integers  # In the trace. NONE for a step, a phase and a layer's backward pass.


def spans_on_tracks(window: Window, kept: Mask) -> Spans:
    trace = window.trace
    names = [users_name(window, name) for name in trace.names]
    pieces = []

    def add(*columns: ArrayLike) -> None:
        pieces.append(np.stack(np.broadcast_arrays(*columns)).reshape(len(columns), -1).astype(np.int64))

    def add_rows(rows: NDArray[np.intp], track: ArrayLike, name: ArrayLike) -> None:
        place = window.phase[rows], window.layer[rows], window.step[rows]
        add(trace.start[rows], trace.end[rows], track, name, *place, rows)

    first_phase, first_layer = len(names), len(names) + len(PHASES)
    names += [*PHASES, *(layer.name or layer.model for layer in window.layers)]
    for index in np.setdiff1d(window.step[kept], [NONE]):
        step = window.steps[index]
        add(step.start, step.end, _STEPS, len(names), NONE, NONE, index, NONE)
        names.append(f"step {step.number}")
        inside = (window.phase_start >= step.start) & (window.phase_start < step.end)
        phase = window.phase_of_stretch[inside].astype(np.int64)
        add(
            window.phase_start[inside], window.phase_end[inside], _PHASES, first_phase + phase, phase, NONE, index, NONE
        )

    on_host = kept & trace.of_kind(*HOST_KINDS)
    is_call = on_host & window.has(Role.LAYER_CALL, Role.LAUNCH_MARK) & (window.layer != NONE)
    for first, end, layer in _backward_passes(window, on_host):
        add(trace.start[first], end, _LAYERS, first_layer + layer, window.phase[first], layer, window.step[first], NONE)
    calls = np.flatnonzero(is_call)
    add_rows(calls, _LAYERS, first_layer + window.layer[calls])

    is_mark = is_call | window.has(
        Role.STEP, *(Role.PHASE, Role.GRADIENT_MARK, *COMPILED_MARKS) if window.notes else ()
    )
    tracks: list[dict[str, Any]] = [{"name": name} for name in ("Steps", "Phases", "Layers")]
    for track, rows in _work_tracks(window, on_host & ~is_mark, kept):
        add_rows(rows, len(tracks), trace.name[rows])
        tracks.append(track)

    columns = np.concatenate(pieces, axis=1)
    return Spans(tracks, names, *columns[:, np.lexsort((-columns[1], columns[0]))])


def _backward_passes(window: Window, on_host: Mask) -> list[tuple[Any, Any, Any]]:
    """No span marks a layer's backward pass, so join the unbroken runs of its nodes and its children's.

    For each depth of the model: each run's first row, its end and its layer.
    """
    backward = window.is_backward & window.is_operator
    rows = np.flatnonzero(on_host & backward & ~np.append(backward, False)[window.parent])
    rows = rows[np.argsort(window.trace.thread[rows], kind="stable")]
    lineages = []
    for index in range(len(window.layers)):
        lineage = [index]
        while (parent := window.layers[lineage[0]].parent) != NONE:
            lineage.insert(0, parent)
        lineages.append(lineage)
    passes = []
    for depth in range(max(map(len, lineages), default=0) if len(rows) else 0):
        at_depth = [lineage[depth] if depth < len(lineage) else NONE for lineage in lineages]
        layer = np.array([*at_depth, NONE])[window.layer[rows]]
        keys = np.stack([layer, window.trace.thread[rows], window.step[rows], window.phase[rows]])
        firsts = np.flatnonzero(np.append(True, np.diff(keys).any(axis=0)))
        ends = np.maximum.reduceat(window.trace.end[rows], firsts)
        owned = layer[firsts] != NONE
        passes.append((rows[firsts][owned], ends[owned], layer[firsts][owned]))
    return passes


def _work_tracks(window: Window, on_host: Mask, kept: Mask) -> list[tuple[dict[str, Any], NDArray[np.intp]]]:
    """The training thread, other threads, each stream, and last Python's frames, which are deep and start folded."""
    trace = window.trace
    training = window.steps[0].thread if window.steps else NONE
    is_python = trace.of_kind(Kind.PYTHON)

    def by_thread(mask: Mask, word: str, folded: bool) -> list[tuple[dict[str, Any], NDArray[np.intp]]]:
        threads = sorted(np.unique(trace.thread[mask]), key=lambda thread: thread != training)
        return [
            (
                {"name": f"{word} {trace.threads[thread][1]}", "folded": folded},
                np.flatnonzero(mask & (trace.thread == thread)),
            )
            for thread in threads
        ]

    tracks = by_thread(on_host & ~is_python, "Thread", folded=False)
    on_device = kept & trace.of_kind(*DEVICE_WORK)
    for device in np.unique(trace.device[on_device]):
        own = on_device & (trace.device == device)
        for stream in np.unique(trace.stream[own]):
            name = ("GPU" if device == NONE else f"GPU {device}") + ("" if stream == NONE else f" stream {stream}")
            tracks.append(({"name": name}, np.flatnonzero(own & (trace.stream == stream))))
    return tracks + by_thread(on_host & is_python, "Python", folded=True)
