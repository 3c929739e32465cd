"""Each launch of compiled code, with its layers, operators and lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from stepscope.analysis.grouping import grouped_sums, whole_steps_by_stage
from stepscope.analysis.recording import Recording
from stepscope.link.compiled.sharing import shares_by_layer
from stepscope.link.roles import Role
from stepscope.link.window import Kernel, Window
from stepscope.read.trace import DEVICE_WORK, NONE, Mask
from stepscope.tables.compiled import CompiledKernelRow
from stepscope.tables.steps import Floats

_LEAST_SHARE = 0.01  # Of a kernel, to be named in its row.
_Key = tuple[str | None, str, bool, bool, str | None, str | None, str | None, str | None, bool]


def compiled_kernel_rows(recording: Recording) -> list[CompiledKernelRow]:
    sums: dict[_Key, Floats] = defaultdict(lambda: np.zeros(3))
    for window in recording.windows:
        for kernel, figures in kernel_times(window, window.in_whole_step):
            sums[_described(window, kernel)] += figures
    steps, rows = whole_steps_by_stage(recording.windows), []
    has_device = any((window.launch != NONE).any() for window in recording.windows if window.compiled)
    for key, (calls, host_ns, device_ns) in ((key, figures.tolist()) for key, figures in sums.items()):
        times = host_ns / 1e3, device_ns / 1e3 if has_device else None, (device_ns or host_ns) / 1e3 / steps[key[0]]
        rows.append(CompiledKernelRow(recording.rank, *key, int(calls), *times))
    return sorted(rows, key=lambda row: -(row.per_step_us or 0))


def kernel_times(window: Window, chosen: Mask) -> Iterator[tuple[Kernel, tuple[float, ...]]]:
    """Among the chosen rows: calls, and nanoseconds on the host and on the device."""
    if (compiled := window.compiled) is not None:
        is_launch, is_work = window.has(Role.LAUNCH_MARK), window.trace.of_kind(*DEVICE_WORK)
        rows = np.flatnonzero(chosen & (compiled.kernel != NONE) & (is_launch | is_work))
        ns = window.trace.duration[rows]
        values = is_launch[rows], ns * is_launch[rows], ns * is_work[rows]
        for (kernel,), figures in grouped_sums((compiled.kernel[rows],), values):
            yield compiled.kernels[kernel], figures


def unseen_warnings(recording: Recording) -> list[str]:
    """Why compiled code has no layers inside."""
    reasons = []
    for window in recording.windows:
        runs = window.compiled.runs if window.compiled else []
        reasons += [run.unseen for run in runs if run.unseen]
        if window.notes and window.layers and "compiled" not in window.notes and window.has(Role.GENERATED_CODE).any():
            reasons.append("it was compiled before stepscope began to record, or by a way that it cannot follow")
    return [f"Compiled code counts as one unit, with no layers inside: {reason}." for reason in dict.fromkeys(reasons)]


def _described(window: Window, kernel: Kernel) -> _Key:
    shares = shares_by_layer(kernel)
    layers = [
        window.layers[each]
        for each in sorted(shares, key=lambda each: -shares[each])
        if each != NONE and shares[each] >= _LEAST_SHARE
    ]
    parts = [part for part in kernel.parts if part.share >= _LEAST_SHARE]
    return (
        window.stage,
        kernel.name,
        kernel.is_generated,
        kernel.is_backward,
        layers[0].model if layers else None,
        _listed(layer.name or layer.model for layer in layers),
        _listed(part.operator for part in parts),
        _listed(f"{part.line.file}:{part.line.line}" for part in parts if part.line),
        len(shares) > 1,
    )


def _listed(names: Iterable[str]) -> str | None:
    return ", ".join(dict.fromkeys(names)) or None
