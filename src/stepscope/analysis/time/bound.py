"""What bounds a step. The headline says it, and findings may claim only the time that it leaves them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stepscope.analysis.device.blind_spots import is_device_untraced
from stepscope.analysis.device.critical_path import sampled_paths
from stepscope.analysis.host import in_phases
from stepscope.analysis.intervals import covered, length, subtraction
from stepscope.analysis.recording import Recording
from stepscope.analysis.remembering import once_for_each
from stepscope.analysis.replay.streams import QUEUED_NS
from stepscope.format.step_log import DATA
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.tables.steps import Steps

HOST_OVERHEAD = "host overhead"
# Dispatching an operator takes a few microseconds whatever its size. One that lasts under this is mostly that.
_LARGE_OPERATOR_NS = 20_000
_BOUNDING_WAIT = 0.25  # Of a step. A wait is pure loss, so it need not be the largest part.
_SATURATED = 0.9  # Of a step. Tracing puts the host on the critical path of a device this busy, but it is no bound.


class Bound(NamedTuple):
    by: str | None  # input, communication, pipeline, or else the same as `work_by`.
    work_by: str | None  # Waits apart: device, compute or host overhead. None where the traces do not show it.
    device_busy_us: float | None  # For each step. Tracing does not lengthen kernels, so it holds for untraced steps.


def bound_of(recording: Recording, stage: str) -> Bound:
    """Tracing stretches the host's overhead, so that is taken to be what the other parts leave of a baseline step."""
    steps, windows = recording.steps, [window for window in recording.windows_of(stage) if window.whole_steps]
    phases_us = np.nan_to_num(steps.phases_us[steps.baseline(stage)].mean(axis=0))
    sums: Counter[str] = Counter()
    for window in windows:
        sums.update(_parts_ns(window))
    parts = {part: ns / 1e3 / sum(window.whole_steps for window in windows) for part, ns in sums.items()}
    step_us, busy_us, exposed_us = phases_us.sum(), parts.pop("busy", None), parts.pop("exposed", 0)
    waits = {"input": phases_us[DATA], "communication": parts.pop("communication", 0)}
    work_by = None
    if busy_us and busy_us >= _SATURATED * step_us:
        work_by, waits["communication"] = "device", exposed_us
    elif parts and not is_device_untraced(recording, stage):
        parts[HOST_OVERHEAD] = step_us - sum(waits.values()) - sum(parts.values())
        work_by = None if (largest := max(parts, key=parts.__getitem__)) == "unseen" else largest
    if bubble_us := mean_bubble_us(steps, stage):
        waits = {"input": waits["input"], "pipeline": bubble_us}  # Its sends and receives are mostly that wait.
    longest = max(waits, key=waits.__getitem__)
    return Bound(longest if waits[longest] > _BOUNDING_WAIT * step_us else work_by, work_by, busy_us)


def mean_bubble_us(steps: Steps, stage: str) -> float | None:
    """The time that a baseline step waits inside a pipeline's schedule. None where it runs none."""
    bubble_us = steps.counter("bubble_us")[steps.baseline(stage)]
    return None if np.isnan(bubble_us).all() else float(np.nan_to_num(bubble_us).mean())


@once_for_each
def _parts_ns(window: Window) -> dict[str, float]:
    """The parts of the whole steps' critical path, but for the host's overhead, and how busy a device was."""
    trace, in_steps = window.trace, window.in_whole_step
    parts: Counter[str] = Counter()
    if len(work := window.work[in_steps[window.work]]):
        parts["busy"] = length(covered(trace, work))
        parts["exposed"] = parts["busy"] - length(covered(trace, work[~window.has(Role.COLLECTIVE_KERNEL, rows=work)]))
        for weight, path in sampled_paths(window):
            lag_ns = path.work_ns - (trace.end[path.work] - trace.start[path.work])
            # Work that stays queued on an idle device waits for something that the trace does not hold.
            unseen_ns = lag_ns * (lag_ns > QUEUED_NS)
            ns, communicates = path.work_ns - unseen_ns, window.has(Role.COLLECTIVE_KERNEL, rows=path.work)
            for part, own in (
                ("device", ns[~communicates]),
                ("communication", ns[communicates]),
                ("unseen", unseen_ns),
            ):
                parts[part] += round(weight * own.sum())
    operators = window.is_operator & in_steps & (window.phase != DATA)
    if not len(work) and operators.any():
        parts["compute"] = int(window.self_ns[operators & (window.self_ns >= _LARGE_OPERATOR_NS)].sum())
    if (collectives := window.has(Role.COLLECTIVE_ON_HOST) & in_steps).any():
        exposed = subtraction(covered(trace, collectives), in_phases(window, DATA))
        parts["communication"] += length(
            subtraction(exposed, covered(trace, np.append(np.flatnonzero(operators), work)))
        )
    return dict(parts)
