"""Arithmetic by operator, layer and step, from traces that recorded shapes."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stepscope.analysis.device.gpus import device_name
from stepscope.analysis.flops.arithmetic import ARITHMETIC, Cost, convolution_results, cost_of
from stepscope.analysis.grouping import grouped_sums
from stepscope.analysis.recording import Recording
from stepscope.analysis.remembering import once_for_each
from stepscope.format.step_log import BACKWARD
from stepscope.format.throughput import flops_for_a_token
from stepscope.gpus import peak_of
from stepscope.link.kernel_classes import may_be_arithmetic
from stepscope.link.nesting import look_up
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.read.trace import NONE, Indices, Kind, Times
from stepscope.tables.flops import RooflineRow, UtilisationRow
from stepscope.tables.steps import Floats
from stepscope.tables.time import LayerRow


class _Calls(NamedTuple):
    """Arithmetic operators, none inside another. A cost that is not known is NaN."""

    row: Times
    flops: Floats
    bytes: Floats


class _Count(NamedTuple):
    flops: float  # For each step.
    method: str
    uncounted: float | None


def roofline_rows(recording: Recording) -> list[RooflineRow]:
    sums: dict[tuple[str | None, str, str], Floats] = defaultdict(lambda: np.zeros(4))
    for window in _with_shapes(recording.windows):
        trace, calls, shapes = window.trace, _calls(window), window.trace.shapes
        ns = _time_taken(window, calls.row)
        known = ~np.isnan(calls.flops + ns)
        rows = calls.row[known]
        keys = (window.step[rows] != NONE, trace.name[rows], trace.detail[rows])
        values = (known[known], calls.flops[known], calls.bytes[known], ns[known])
        for (in_step, name, detail), figures in grouped_sums(keys, values):
            sums[window.stage if in_step else None, trace.names[name], shapes[detail] or ""] += figures
    found = []
    for key, sum_ in sums.items():
        count, flops, moved, us = (sum_ / [1, 1, 1, 1e3]).tolist()
        rates = flops / us * 1e6 if us else None, flops / moved if moved else None
        found.append(RooflineRow(recording.rank, *key, int(count), flops, moved, us, *rates))
    return sorted(found, key=lambda row: -row.time_us)


def with_flops(recording: Recording, layer_rows: list[LayerRow]) -> list[LayerRow]:
    sums: dict[tuple[str | None, str | None, str | None], float] = defaultdict(float)
    steps: Counter[str | None] = Counter()
    for window in _with_shapes(recording.windows):
        if _replays_graphs(window):
            continue
        calls = _calls(window)
        counts = window.in_whole_step[calls.row] | (not window.steps)
        steps[window.stage] += window.whole_steps if window.steps else 1
        for (layer,), (flops,) in grouped_sums((window.layer[calls.row[counts]],), (calls.flops[counts],)):
            if layer == NONE:
                sums[window.stage, None, None] += flops
            while layer != NONE:
                model, name, _, layer = window.layers[layer]
                sums[window.stage, model, name] += flops

    def filled(row: LayerRow) -> LayerRow:
        total = sums[row.stage, row.model, row.name]
        return replace(row, flops=total / steps[row.stage]) if steps[row.stage] and not np.isnan(total) else row

    return [filled(row) for row in layer_rows]


def utilisation_rows(recording: Recording, peak_flops: float | None) -> list[UtilisationRow]:
    """`peak_flops` is that of one device. Without it, the run's own setting counts, and then the table of GPUs."""
    peak_flops = peak_flops or recording.about.get("settings", {}).get("peak_flops")
    found = []
    for stage in recording.steps.stage_names:
        baseline_us = recording.steps.duration_us[recording.steps.baseline(stage)]
        counts = _by_operators(recording, stage), _by_tokens(recording, stage)
        # Both are lower bounds, so the tokens count only where operators leave something out.
        known = [each for each in counts if each and each.flops > 0]
        if known and baseline_us.sum():
            count = known[0] if known[0].uncounted == 0 else max(known)
            rate = count.flops / float(baseline_us.mean()) * 1e6
            peak, bandwidth = _peaks(recording, peak_flops)
            figures = count.flops, rate, peak, bandwidth, rate / peak if peak else None
            found.append(UtilisationRow(recording.rank, stage, *figures, count.method, count.uncounted))
    return found


def _by_operators(recording: Recording, stage: str) -> _Count | None:
    windows = [window for window in _with_shapes(recording.windows_of(stage)) if window.whole_steps]
    if not windows or any(map(_replays_graphs, windows)):
        return None
    flops = sum(map(_model_flops, windows)) / sum(window.whole_steps for window in windows)
    counted_ns, uncounted_ns = np.sum([_arithmetic_ns(window) for window in windows], axis=0).tolist()
    return _Count(flops, "operators", uncounted_ns / ((counted_ns + uncounted_ns) or 1))


def _by_tokens(recording: Recording, stage: str) -> _Count | None:
    steps, facts = recording.steps, recording.about.get("stage_facts", {}).get(stage, {}).get("tokens")
    baseline = steps.baseline(stage)
    each = facts and flops_for_a_token(facts, trains=bool((steps.phases_us[baseline, BACKWARD] > 0).any()))
    return (
        _Count(each * float(np.nan_to_num(steps.counter("tokens")[baseline]).mean()), "tokens", None) if each else None
    )


def _arithmetic_ns(window: Window) -> tuple[float, float]:
    """The time of the arithmetic that has a formula, and of what has none. A kernel that bypasses aten has none."""
    trace, calls = window.trace, _calls(window)
    in_steps, ns = window.in_whole_step[calls.row], np.nan_to_num(_time_taken(window, calls.row))
    kernels = np.flatnonzero((trace.kind == Kind.KERNEL) & window.in_whole_step & (window.launch != NONE))
    kernels = kernels[_around(window, window.launch[kernels], calls.row) == NONE]
    by_name = np.bincount(trace.name[kernels], trace.duration[kernels])
    outside_ns = sum(by_name[name] for name in np.flatnonzero(by_name) if may_be_arithmetic(trace.names[name]))
    is_known = ~np.isnan(calls.flops)
    return float(ns[in_steps & is_known].sum()), float(ns[in_steps & ~is_known].sum() + outside_ns)


def _peaks(recording: Recording, peak_flops: float | None) -> tuple[float | None, float | None]:
    """Of all the devices that the rank ran kernels on."""
    traces = [window.trace for window in recording.windows]
    devices = {device for trace in traces for device in np.unique(trace.device[trace.kind == Kind.KERNEL]).tolist()}
    devices = devices or {device["index"] for device in recording.about.get("devices", [])}
    kinds = {peak_of(device_name(recording, device)) for device in devices}
    listed = kinds.pop() if len(kinds) == 1 else None
    flops, bandwidth = (peak_flops or listed[0], listed[1]) if listed else (peak_flops, None)
    count = max(len(devices), 1)
    return flops and flops * count, bandwidth and bandwidth * count


def _model_flops(window: Window) -> float:
    """Less recomputation: operators that run in the backward phase, yet record an autograd node."""
    calls = _calls(window)
    recomputed = (window.phase[calls.row] == BACKWARD) & (window.trace.sequence[calls.row] != NONE)
    return float(np.nansum(calls.flops[window.in_whole_step[calls.row] & ~recomputed]))


def _with_shapes(windows: list[Window]) -> list[Window]:
    return [window for window in windows if any(window.trace.shapes)]


def _replays_graphs(window: Window) -> bool:
    """A CUDA graph's arithmetic has no operators."""
    return any(Role.GRAPH_LAUNCH in roles for roles in window.has.sets)


@once_for_each
def _calls(window: Window) -> _Calls:
    trace = window.trace
    rows = np.flatnonzero(window.has(*ARITHMETIC))
    # Autocast and tensor subclasses call an operator again, and the inner call has the types and shapes that ran.
    outer = _around(window, rows, rows)
    rows = rows[~np.isin(rows, outer[look_up(trace.name, outer) == trace.name[rows]])]
    rows = rows[_around(window, rows, rows) == NONE]

    inner = np.flatnonzero(window.has(Role.CONVOLUTION_GRADIENT) & window.is_operator_call)
    gradients = np.minimum(np.bincount(_around(window, inner, rows) + 1, minlength=len(trace) + 1)[rows + 1], 2)
    forms = (trace.name[rows].astype(np.int64) * (len(trace.details) + 1) + trace.detail[rows]) * 3 + gradients
    _, first, inverse = np.unique(forms, return_index=True, return_inverse=True)
    examples = rows[first]
    results = convolution_results(
        map(trace.detail_of, examples[window.has(Role.OLD_CONVOLUTION_BACKWARD, rows=examples)])
    )
    costs = [
        cost_of(window.has.of(row), trace.detail_of(row), results, count) or Cost(np.nan, np.nan)
        for row, count in zip(examples, gradients[first].tolist(), strict=True)
    ]
    return _Calls(rows, *np.array(costs).reshape(-1, 2)[inverse].T)


def _around(window: Window, rows: Times | Indices, candidates: Times) -> Indices:
    """For each row, the nearest of the candidates that encloses it, or NONE. It visits no more spans than it must."""
    stops = np.zeros(len(window.trace) + 1, dtype=np.bool_)
    stops[candidates] = stops[NONE] = True
    found = window.parent[rows]
    climbing = np.flatnonzero(~stops[found])
    while len(climbing):
        found[climbing] = window.parent[found[climbing]]
        climbing = climbing[~stops[found[climbing]]]
    return found


def _time_taken(window: Window, rows: Times) -> Floats:
    """That of each operator's device work, or its own where it launched none. NaN where the trace lost the work."""
    trace = window.trace
    work = np.flatnonzero(window.launch != NONE)
    owner = _around(window, window.launch[work], rows)
    device_ns = np.bincount(owner + 1, trace.end[work] - trace.start[work], len(trace) + 1)[rows + 1]
    launchers = _around(window, np.flatnonzero(window.has(Role.LAUNCH)), rows)
    launched = np.isin(rows, launchers, kind="table")
    return np.where(device_ns > 0, device_ns, np.where(launched, np.nan, trace.end[rows] - trace.start[rows]))
