"""Where each device's time goes, and what the host was doing while it was idle."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from stepscope.analysis.device.gpus import device_name
from stepscope.analysis.host import in_phases, on_training_threads, outside_steps, runtime_calls
from stepscope.analysis.intervals import Intervals, covered, length, length_within, subtraction, union
from stepscope.analysis.recording import Recording
from stepscope.format.step_log import DATA
from stepscope.link.kernel_classes import on_tensor_cores
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.read.trace import NONE, Kind, Times
from stepscope.tables.device import DeviceRow


@dataclass
class _Sums:
    """Of one device, over all windows. What no window measured has no key."""

    kernels: int = 0
    ns: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    delays: list[Times] = field(default_factory=list)
    depths: list[Times] = field(default_factory=list)

    def us(self, key: str) -> float | None:
        return self.ns[key] / 1e3 if key in self.ns else None


def device_rows(recording: Recording) -> list[DeviceRow]:
    devices: dict[int, _Sums] = defaultdict(_Sums)
    for window in recording.windows:
        if not len(work := window.work):
            continue
        doing, device_of_work = _host_activities(window), window.trace.device[work]
        for device in np.unique(device_of_work).tolist():
            rows = work[device_of_work == device]
            busy = _add_work(devices[device], window, rows)
            _add_idle(devices[device], window, rows, busy, doing)
            _add_launches(devices[device], window, rows)
    return [_row(recording, device, sums) for device, sums in sorted(devices.items())]


def _add_work(sums: _Sums, window: Window, rows: Times) -> Intervals:
    trace = window.trace
    kernels = rows[trace.kind[rows] == Kind.KERNEL]
    communicates = window.has(Role.COLLECTIVE_KERNEL, rows=kernels)
    compute = kernels[~communicates]
    busy, computing = covered(trace, rows), length(covered(trace, compute))
    sums.kernels += len(kernels)
    sums.ns["kernel"] += int((trace.end[kernels] - trace.start[kernels]).sum())
    sums.ns["busy"] += length(busy)
    sums.ns["compute"] += computing
    sums.ns["comm"] += length(covered(trace, kernels[communicates]))
    sums.ns["exposed"] += length(covered(trace, kernels)) - computing
    sums.ns["copy"] += length(covered(trace, rows[trace.kind[rows] != Kind.KERNEL]))
    by_name = np.bincount(trace.name[compute], trace.end[compute] - trace.start[compute])
    for name in np.flatnonzero(by_name):
        sums.ns[f"tensor cores {on_tensor_cores(trace.names[name])}"] += int(by_name[name])
    return busy


def _host_activities(window: Window) -> dict[str, Intervals]:
    """Those that the trace can show. They do not overlap: where two would, the first counts."""
    trace = window.trace
    calls = runtime_calls(window)
    operators = np.flatnonzero(window.is_operator & ~np.append(window.is_operator, False).take(window.parent))
    operators = operators[on_training_threads(window, operators)]
    doing = {}
    if DATA in window.known_phases:
        doing["data"] = in_phases(window, DATA)
    if len(calls):
        waits = window.has(Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.COPY_CALL, rows=calls)
        doing["sync"] = covered(trace, calls[waits])
    if len(operators):
        doing["launch"] = covered(trace, np.append(operators, calls[window.operator[calls] == NONE]))
    for earlier, later in combinations(doing, 2):
        doing[later] = subtraction(doing[later], doing[earlier])
    return doing


def _add_idle(sums: _Sums, window: Window, rows: Times, busy: Intervals, doing: dict[str, Intervals]) -> None:
    edges = [*busy.start[:1], *busy.end[-1:]]
    edges += [time for step in window.steps for time in (step.start, step.end)]
    idle = subtraction(union(np.array([min(edges, default=0)]), np.array([max(edges, default=0)])), busy)
    idle = subtraction(idle, outside_steps(window))
    sums.ns["idle"] += length(idle)
    launched = rows[window.launch[rows] != NONE]
    if len(launched):
        pending = union(window.trace.end[window.launch[launched]], window.trace.start[launched])
        sums.ns["queued"] += int(length_within(pending, *idle).sum())
    for activity, stretches in doing.items():
        sums.ns[activity] += int(length_within(idle, *stretches).sum())
    if "launch" in doing:
        sums.ns["python"] = sums.ns["idle"] - sum(sums.ns.get(activity, 0) for activity in ("data", "sync", "launch"))


def _add_launches(sums: _Sums, window: Window, rows: Times) -> None:
    trace = window.trace
    rows = _launched_singly(window, rows)
    calls = window.launch[rows]
    sums.delays.append(np.maximum(trace.start[rows] - trace.end[calls], 0)[trace.kind[rows] == Kind.KERNEL])
    launched = np.sort(trace.start[calls], kind="stable")
    waiting = np.searchsorted(launched, launched) - np.searchsorted(trace.start[rows], launched, side="right")
    sums.depths.append(np.maximum(waiting, 0))


def _launched_singly(window: Window, rows: Times) -> Times:
    """A graph's kernels share one launch, so the time since that is their own work and no queue."""
    return np.asarray(rows[(window.launch[rows] != NONE) & ~window.is_replayed(rows)])


def _row(recording: Recording, device: int, sums: _Sums) -> DeviceRow:
    delays, depths = np.concatenate(sums.delays), np.concatenate(sums.depths)
    on, off, unknown = (sums.ns[f"tensor cores {answer}"] for answer in (True, False, None))
    return DeviceRow(
        rank=recording.rank,
        device=device,
        name=device_name(recording, device),
        kernel_count=sums.kernels,
        kernel_us=sums.ns["kernel"] / 1e3,
        busy_us=sums.ns["busy"] / 1e3,
        comm_us=sums.ns["comm"] / 1e3,
        comm_exposed_us=sums.ns["exposed"] / 1e3,
        compute_us=sums.ns["compute"] / 1e3,
        copy_us=sums.ns["copy"] / 1e3,
        idle_us=sums.ns["idle"] / 1e3,
        idle_data_us=sums.us("data"),
        idle_launch_us=sums.us("launch"),
        idle_python_us=sums.us("python"),
        idle_sync_us=sums.us("sync"),
        idle_queued_us=sums.us("queued"),
        tensor_core_fraction=on / (on + off + unknown) if on + off > unknown else None,
        launch_delay_us=float(np.median(delays)) / 1e3 if len(delays) else None,
        queue_depth=float(depths.mean()) if len(depths) else None,
    )
