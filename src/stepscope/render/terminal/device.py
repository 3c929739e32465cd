"""Where a device's time goes, and what keeps it idle."""

import re
from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.render.terminal.compiling import layers_of_kernels
from stepscope.render.terminal.console import labelled, table
from stepscope.render.terminal.view import View, share, shares
from stepscope.tables.device import DeviceRow
from stepscope.text import NOT_MEASURED, duration, percent, size

_KERNELS = 4
_DEVICES = 2
_CLASSES = 3
_QUEUED_WORTH_SHOWING = 0.2
_BOILERPLATE = re.compile(
    r"^void |\bat::(native::)?(detail::)?|\bc10::|\(anonymous namespace\)::|gpu_kernel_impl(_nocast)?<"
    r"|::(\{lambda\([^()]*\)#\d+\}|operator\(\)\(\) const)|\((at::TensorIterator|int, at::native::).*"
)


def kernels(view: View) -> RenderableType | None:
    rows = sorted(view.own(view.tables.kernels), key=lambda row: -view.time(row.per_step_us, row.total_us))
    if not rows:
        return None
    whole = view.whole(view.time(row.per_step_us, row.total_us) for row in rows)
    cells, layers = [], layers_of_kernels(view)
    for row in view.first(_KERNELS, rows):
        us = view.time(row.per_step_us, row.total_us)
        name = f"fused: {layers[row.name]} {row.name}" if row.name in layers else _BOILERPLATE.sub("", row.name)
        cells.append([name, view.calls(row.calls), duration(us), percent(share(us, whole))])
    return table(["Kernels", "calls", view.period, "share"], cells, whole=view.options.full)


def brief(view: View) -> Iterator[RenderableType]:
    devices = view.of_rank(view.tables.devices)
    for row in view.first(_DEVICES, sorted(devices, key=lambda row: -row.busy_us)):
        yield labelled(f"GPU {row.device}" if len(devices) > 1 else "GPU", _sentences(row, view.options.full))
    classes: Counter[str] = Counter()
    for kernel in view.own(view.tables.kernels):
        classes[kernel.category] += round(kernel.total_us * 1e3)
    if classes.total():
        yield labelled(
            "Classes", [f"{shares(dict(view.first(_CLASSES, classes.most_common())), classes.total())} of kernel time"]
        )


def details(view: View) -> Iterator[RenderableType]:
    rows = [
        [row.name, f"{row.calls:,}", duration(row.total_us), size(row.bytes), rate(row.bytes_per_second)]
        for row in view.of_rank(view.tables.copies)
    ]
    if rows:
        yield table(["Copies", "calls", "in all", "size", "speed"], rows, whole=True)


def rate(bytes_per_second: float | None) -> str:
    return NOT_MEASURED if bytes_per_second is None else f"{size(bytes_per_second)}/s"


def _sentences(row: DeviceRow, full: bool) -> Iterator[str]:
    whole = row.busy_us + row.idle_us
    busy = {"compute": row.compute_us, "exposed communication": row.comm_exposed_us, "copies": row.copy_us}
    idle = {
        "loading data": row.idle_data_us,
        "launching": row.idle_launch_us,
        "Python": row.idle_python_us,
        "syncs": row.idle_sync_us,
    }
    for word, us, parts in (("busy", row.busy_us, busy), ("idle", row.idle_us, idle)):
        yield f"{word} {percent(share(us, whole))}: {shares(parts, whole)}".removesuffix(": ")
    if (queued := share(row.idle_queued_us, whole) or 0) >= _QUEUED_WORTH_SHOWING:
        yield f"idle with work in its queue {percent(queued)}, so not waiting for the host"
    if full:
        facts = [
            row.tensor_core_fraction is not None and f"{percent(row.tensor_core_fraction)} of compute on tensor cores",
            row.launch_delay_us is not None and f"launch delay {duration(row.launch_delay_us)}",
            row.queue_depth is not None and f"queue depth {row.queue_depth:.1f}",
        ]
        if any(facts):
            yield ", ".join(fact for fact in facts if fact)
