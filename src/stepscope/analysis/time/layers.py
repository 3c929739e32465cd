"""Each layer's forward and backward time, and the work inside it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepscope.analysis.grouping import grouped_sums, whole_steps_by_stage
from stepscope.analysis.intervals import length_within, union
from stepscope.analysis.recording import Recording
from stepscope.analysis.time.exchanges import exchanges_of
from stepscope.format.step_log import BACKWARD, FORWARD
from stepscope.link.compiled.sharing import shares_by_layer, spread
from stepscope.link.nesting import rows_of
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.read.trace import DEVICE_WORK, NONE, Indices, Kind, Times
from stepscope.tables.steps import Floats
from stepscope.tables.time import LayerRow, LayerStepRow, LayerWorkRow

_FIGURES = range(9)
_CALLS, _FORWARD, _BACKWARD, _FORWARD_DEVICE, _BACKWARD_DEVICE, _ESTIMATED, _ESTIMATED_DEVICE = _FIGURES[:7]
_EXPOSED, _HIDDEN = _FIGURES[7:]
_Name = tuple[str | None, str | None, str | None]  # Model, name and type.
_NO_LAYER = (None, None, None)


def layer_rows(recording: Recording) -> list[LayerRow]:
    """In the order of the layers' first calls. A trace with no steps counts as one step."""
    sums: dict[str | None, dict[_Name, Floats]] = defaultdict(dict)
    steps: dict[str | None, int] = defaultdict(int)
    for window in _with_layers(recording):
        figures = _figures(window)[[not step.is_stub for step in window.steps] or [True]]
        steps[window.stage] += len(figures)
        for name, new in _of_layers_that_ran(window, figures):
            old = sums[window.stage].get(name, np.full(new.shape[1:], np.nan))
            measured = (~np.isnan(new)).sum(axis=0)
            new = np.nansum(new, axis=0) * len(new) / np.where(measured, measured, np.nan)
            sums[window.stage][name] = np.where(np.isnan(old), new, old + np.nan_to_num(new))
    return [
        LayerRow(
            recording.rank, stage, *name, *_cells(layers[name] / steps[stage]), **_extras(layers[name] / steps[stage])
        )
        for stage, layers in sums.items()
        for name in sorted(layers, key=lambda name: name == _NO_LAYER)
    ]


def layer_step_rows(recording: Recording) -> list[LayerStepRow]:
    rows = []
    for window in _with_layers(recording):
        for (model, name, _), figures in _of_layers_that_ran(window, _figures(window)):
            for step, cells in zip(window.steps, figures, strict=False):
                if not step.is_stub:
                    calls, times = (known := _cells(cells))[0], known[1:]
                    count = None if calls is None else int(calls)
                    place = recording.rank, window.stage, step.number, model, name
                    rows.append(LayerStepRow(*place, count, *times, **_extras(cells)))
    return rows


def layer_work_rows(recording: Recording) -> list[LayerWorkRow]:
    windows = _with_layers(recording)
    sums: dict[tuple[str | None, str, str, str, str, str | None, bool], list[float]] = defaultdict(lambda: [0, 0])
    for window in windows:
        trace, shapes = window.trace, window.trace.shapes
        wanted = (window.is_operator | (trace.kind == Kind.KERNEL)) & (window.layer != NONE)
        rows, layer, share = _by_layer(
            window, np.flatnonzero(wanted & window.in_whole_step if window.steps else wanted)
        )
        is_kernel = ~window.is_operator[rows]
        detail = np.where(is_kernel, NONE, trace.detail[rows])
        keys = (window.is_backward[rows], is_kernel, layer, trace.name[rows], detail)
        lengths = np.where(is_kernel, trace.end[rows] - trace.start[rows], window.self_ns[rows])
        for key, (calls, ns) in grouped_sums(keys, (window.is_operator_call[rows] | is_kernel, lengths * share)):
            backward, kind, owner = bool(key[0]), "kernel" if key[1] else "operator", window.layers[key[2]]
            own = sums[window.stage, owner.model, owner.name, kind, trace.names[key[3]], shapes[key[4]], backward]
            own[0] += calls
            own[1] += ns / 1e3
    steps = whole_steps_by_stage(windows)
    found = [
        LayerWorkRow(recording.rank, *key, int(calls), us, us / steps[key[0]] if steps[key[0]] else None)
        for key, (calls, us) in sums.items()
    ]
    return sorted(found, key=lambda row: -row.self_us)


def _by_layer(window: Window, rows: Times) -> tuple[Times, Indices, Floats]:
    """A fused kernel's row comes once for each of its layers, with that layer's share."""
    if (compiled := window.compiled) is None:
        return rows, window.layer[rows], np.ones(len(rows))
    shares = [*map(shares_by_layer, compiled.kernels), {NONE: 1.0}]
    item, piece = spread(compiled.kernel[rows], [*map(len, shares)])
    layer = np.array([layer for each in shares for layer in each], dtype=np.int32)[piece]
    layer = np.where(compiled.kernel[rows[item]] == NONE, window.layer[rows[item]], layer)
    share = np.array([share for each in shares for share in each.values()])[piece]
    return rows[item][layer != NONE], layer[layer != NONE], share[layer != NONE]


def _with_layers(recording: Recording) -> list[Window]:
    return [window for window in recording.windows if window.layers and (window.whole_steps or not window.steps)]


def _cells(figures: Floats) -> tuple[float | None, float | None, float | None, float | None, float | None]:
    calls, forward, backward, forward_device, backward_device = (
        None if x != x else x for x in figures[:_ESTIMATED].tolist()
    )
    return calls, forward, backward, forward_device, backward_device


def _extras(figures: Floats) -> dict[str, Any]:
    exposed, hidden = (None if x != x else x for x in figures[_EXPOSED:].tolist())
    return {"estimated": _estimated(figures), "exposed_comm_us": exposed, "hidden_comm_us": hidden}


def _estimated(figures: Floats) -> float:
    """Of the device's time where there is any, and else of the host's."""
    known = np.nan_to_num(figures)
    on_host, on_device = known[_FORWARD] + known[_BACKWARD], known[_FORWARD_DEVICE] + known[_BACKWARD_DEVICE]
    return float(min(known[_ESTIMATED_DEVICE] / on_device if on_device else known[_ESTIMATED] / (on_host or 1), 1))


def _of_layers_that_ran(window: Window, figures: Floats) -> Iterator[tuple[_Name, Floats]]:
    ran = np.asarray((figures > 0).any(axis=(0, 2)))
    for layer in _in_call_order(window):
        if ran[layer]:
            yield window.layers[layer][:3], figures[:, layer]
    if window.steps and ran[:-1].any():
        yield _NO_LAYER, figures[:, NONE]


def _in_call_order(window: Window) -> list[int]:
    """A container, which is never called, comes just before its first child."""
    called, first = np.unique(_calls(window)[1], return_index=True)
    order: dict[int, None] = {}
    for layer in [*called[first.argsort()].tolist(), *range(len(window.layers))]:
        path = []
        while layer != NONE and layer not in order:
            path.append(layer)
            layer = window.layers[layer].parent
        order.update(dict.fromkeys(reversed(path)))
    return list(order)


def _calls(window: Window) -> tuple[Indices, Indices]:
    """The row and the layer of each call in forward, in order."""
    rows, layers = window.forward_calls, window.layer[window.forward_calls]
    if (compiled := window.compiled) is not None:
        is_forward = ~window.is_backward[compiled.call_rows]
        rows, layers = (
            np.append(rows, compiled.call_rows[is_forward]),
            np.append(layers, compiled.call_layers[is_forward]),
        )
    order = np.argsort(rows, kind="stable")
    return rows[order], layers[order]


def _figures(window: Window) -> Floats:
    """By step, layer and figure. After the layers comes time in no layer."""
    steps = max(len(window.steps), 1) + 1  # The last is for what is in none.
    figures = np.zeros((steps, len(window.layers) + 1, len(_FIGURES)))
    _add_layers(figures, window)
    _add_what_is_left(figures, window)
    _blank_unmeasured(figures, window)
    return figures[:-1]


def _add_layers(figures: Floats, window: Window) -> None:
    charges, (calls, called) = window.charges, _calls(window)
    step = window.step if window.steps else np.zeros_like(window.step)
    np.add.at(figures[:, :, _CALLS], (step[calls], called), 1)
    on_device = np.isin(window.trace.kind[charges.row], DEVICE_WORK)
    computing_us = charges.ns / 1e3 * ~window.communicates[charges.row]
    by_scope = np.zeros((len(charges.scopes) + 1, len(figures), len(_FIGURES)))
    for scope, host, device in (
        (charges.forward_scope, _FORWARD, _FORWARD_DEVICE),
        (charges.backward_scope, _BACKWARD, _BACKWARD_DEVICE),
        (charges.estimated_scope, _ESTIMATED, _ESTIMATED_DEVICE),
    ):
        np.add.at(by_scope, (scope, step[charges.row], np.where(on_device, device, host)), computing_us)
    exchanges = exchanges_of(window)
    for column, ns in ((_EXPOSED, exchanges.exposed_ns), (_HIDDEN, exchanges.hidden_ns)):
        np.add.at(by_scope[:, :, column], (exchanges.scope, step[exchanges.row]), ns / 1e3)
    for layers, own in zip(charges.scopes, by_scope, strict=False):
        figures[:, list(layers)] += own[:, None]


def _add_what_is_left(figures: Floats, window: Window) -> None:
    """Of each pass: on the host its wall time less the layers', and on the device the work of no layer."""
    trace, charges, left = window.trace, window.charges, figures[:, NONE]
    calls = np.append(window.forward_calls, rows_of(window.has(Role.GRAPH_MARK)))
    in_graph = window.has(Role.GRAPH_MARK, Role.LAUNCH_MARK, rows=charges.row)
    start, end = window.phase_start, window.phase_end
    in_calls = length_within(union(trace.start[calls], trace.end[calls]), start, end)
    for column, phase, ns in ((_FORWARD, FORWARD, end - start - in_calls), (_BACKWARD, BACKWARD, end - start)):
        np.add.at(left[:, column], window.step_of_stretch, ns / 1e3 * (window.phase_of_stretch == phase))
    on_device = np.isin(trace.kind[charges.row], DEVICE_WORK)
    in_forward, in_backward = (window.phase[charges.row] == phase for phase in (FORWARD, BACKWARD))
    for column, sign, chosen in (
        (_FORWARD, 1, in_forward & in_graph & (charges.forward_scope == NONE)),
        (_BACKWARD, -1, in_backward & ~on_device & (charges.backward_scope != NONE)),
        (_FORWARD_DEVICE, 1, in_forward & on_device & (charges.forward_scope == NONE)),
        (_BACKWARD_DEVICE, 1, in_backward & on_device & (charges.backward_scope == NONE)),
    ):
        np.add.at(left[:, column], window.step[charges.row[chosen]], sign * charges.ns[chosen] / 1e3)
    np.maximum(left, 0, out=left)


def _blank_unmeasured(figures: Floats, window: Window) -> None:
    backward = figures[:, :, _BACKWARD]
    # A backward whose forward ran before the trace began, as in Lightning's own first step, names no layer.
    unnamed = (backward[:, NONE] > 0) & ~backward[:, :-1].any(axis=1) if backward[:, :-1].any() else slice(None)
    figures[unnamed, :, _BACKWARD] = figures[unnamed, :, _BACKWARD_DEVICE] = np.nan
    unseen = list(window.compiled.without_backward if window.compiled else ())
    figures[:, unseen, _BACKWARD] = figures[:, unseen, _BACKWARD_DEVICE] = np.nan
    figures[:, NONE, [_CALLS, _EXPOSED, _HIDDEN]] = np.nan
    if not figures[:, :-1, _EXPOSED:].any():
        figures[:, :, _EXPOSED:] = np.nan
    if not (window.launch != NONE).any():
        figures[:, :, [_FORWARD_DEVICE, _BACKWARD_DEVICE]] = np.nan
