"""Each device's peak of memory, what held it, and what each layer keeps for backward."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import get_args

import numpy as np
from msgspec.structs import replace

from stepscope.analysis.host import outside_steps
from stepscope.analysis.intervals import length_within
from stepscope.analysis.memory.activations import kept_bytes
from stepscope.analysis.memory.blocks import Allocations, Integers, allocations_of, sees_activations
from stepscope.analysis.recording import Recording
from stepscope.format.memory import Role
from stepscope.format.step_log import PHASES
from stepscope.link.nesting import covering
from stepscope.link.window import Window
from stepscope.read.trace import NONE, Times
from stepscope.tables.memory import MemoryCurveRow, MemoryRow
from stepscope.tables.time import LayerRow

_CURVE_SLICES = 120  # Each gives its lowest, its highest and its last point.


def memory_rows(recording: Recording) -> list[MemoryRow]:
    rows = []
    for allocations, event in _peaks(recording):
        window, peak, time = allocations.window, int(allocations.level[event]), int(allocations.time[event])
        held = _held_by_role(allocations, time)
        step = window.step_at(time)
        [layer] = allocations.layers_at(np.array([event]))
        rows.append(
            MemoryRow(
                rank=recording.rank,
                device=allocations.name,
                peak_bytes=peak,
                parameter_bytes=held.get("parameter"),
                gradient_bytes=held.get("gradient"),
                optimizer_bytes=held.get("optimizer"),
                activation_bytes=held.get("activation"),
                other_bytes=max(0, peak - sum(held.values())) if held else None,
                stage=window.stage if step else None,
                step=step.number if step else None,
                phase=_phases_at(window, np.array([time]))[0],
                layer=None if layer == NONE else window.layers[layer].name,
                is_lower_bound=allocations.is_lower_bound,
            )
        )
    return rows


def memory_curve_rows(recording: Recording) -> list[MemoryCurveRow]:
    """The step that holds each peak, or the whole trace where no step does."""
    rows = []
    for allocations, peak in _peaks(recording):
        window, time, level = allocations.window, allocations.time, allocations.level
        step = window.step_at(int(time[peak]))
        start, end = (step.start, step.end) if step else (int(time[0]), int(time[-1]) + 1)
        times, events = _curve_points(window, time, level, start, end)
        paused = length_within(outside_steps(window), np.full_like(times, start), times) if step else 0
        points = ((times - start - paused) / 1e3).tolist(), level[events].tolist(), _phases_at(window, times)
        rows += [MemoryCurveRow(recording.rank, allocations.name, *point) for point in zip(*points, strict=True)]
    return rows


def with_activations(recording: Recording, layer_rows: list[LayerRow]) -> list[LayerRow]:
    kept = {stage: kept_bytes(recording.windows_of(stage)) for stage in {row.stage for row in layer_rows}}
    return [
        row if (of_stage := kept[row.stage]) is None else replace(row, activation_bytes=of_stage[row.model, row.name])
        for row in layer_rows
    ]


def _peaks(recording: Recording) -> Iterator[tuple[Allocations, int]]:
    """For each device, the window and the event that left it fullest. Devices come before the host."""
    by_device: dict[int, list[Allocations]] = defaultdict(list)
    for window in recording.windows:
        for allocations in allocations_of(window):
            by_device[allocations.device].append(allocations)
    for device in sorted(by_device, key=lambda device: (device == NONE, device)):
        fullest = max(by_device[device], key=lambda allocations: allocations.level.max())
        # Among equals the last is best known, as fewest of its blocks are older than the window.
        yield fullest, int(np.flatnonzero(fullest.level == fullest.level.max())[-1])


def _curve_points(window: Window, time: Times, level: Integers, start: int, end: int) -> tuple[Times, Times]:
    """Times, each with the event that set its level. Even a phase that allocates nothing has a point."""
    events = np.array(_thinned(time, level, start, end, window.phase_start))
    edges = np.append(window.phase_start[(window.phase_start >= start) & (window.phase_start < end)], end - 1)
    edges = np.setdiff1d(edges[edges >= time[0]], np.maximum(time[events], start))
    times = np.append(np.maximum(time[events], start), edges)
    order = np.argsort(times, kind="stable")
    return times[order], np.append(events, np.searchsorted(time, edges, side="right") - 1)[order]


def _thinned(time: Times, level: Integers, start: int, end: int, phase_starts: Times) -> list[int]:
    """The events that draw the curve. Slices are cut by time, by count and by phase, so that none hides much."""
    first, stop = np.searchsorted(time, [start, end]).tolist()
    by_time = np.searchsorted(time, start + np.linspace(0, end - start, _CURVE_SLICES).astype(np.int64))
    by_count = np.linspace(first, stop, _CURVE_SLICES).astype(np.int64)
    by_phase = np.searchsorted(time, phase_starts[(phase_starts > start) & (phase_starts < end)][:_CURVE_SLICES])
    chosen = {max(0, first - 1)}  # The event before the step gives the level at which it begins.
    for left, right in pairwise(np.unique(np.concatenate([by_time, by_count, by_phase])).tolist()):
        chosen |= {left + int(level[left:right].argmin()), left + int(level[left:right].argmax()), right - 1}
    return sorted(chosen)


def _held_by_role(allocations: Allocations, time: int) -> dict[Role, int]:
    if allocations.is_lower_bound or not allocations.sightings:
        return {}
    counted: set[int] = set()
    held: dict[Role, int] = {}
    for role in get_args(Role)[:-1]:
        sizes: dict[int, int] = {}
        for seen in allocations.seen:
            if seen.sighting["role"] == role:
                alive = (seen.start <= time) & (time < seen.end)
                sizes.update(zip(seen.address[alive].tolist(), seen.size[alive].tolist(), strict=True))
        held[role] = sum(size for address, size in sizes.items() if address not in counted)
        counted.update(sizes)
    if not sees_activations(allocations.window):
        del held["activation"]
    return held


def _phases_at(window: Window, times: Times) -> list[str | None]:
    stretches = covering(window.phase_start, window.phase_end, times)
    phases = [NONE if stretch == NONE else window.phase_of_stretch[stretch] for stretch in stretches]
    return [None if phase == NONE else PHASES[phase] for phase in phases]
