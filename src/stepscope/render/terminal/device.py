"""Kernels, devices and copies."""

from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.render.terminal.console import labelled, table
from stepscope.render.terminal.operators import work_table
from stepscope.render.words.device import device_sentences, kernel_classes
from stepscope.render.words.view import View, shares
from stepscope.render.words.work import kernel_work
from stepscope.tables.device import DeviceRow
from stepscope.text import NOT_MEASURED, duration, percent, size

_KERNELS = 4
_DEVICES = 2
_CLASSES = 3


def kernels(view: View) -> RenderableType | None:
    rows = kernel_work(view)
    return work_table(view, "Kernels", rows, _KERNELS) if rows else None


def brief(view: View) -> Iterator[RenderableType]:
    devices = view.of_rank(view.tables.devices)
    for row in view.first(_DEVICES, sorted(devices, key=lambda row: -row.busy_us)):
        yield labelled(f"GPU {row.device}" if len(devices) > 1 else "GPU", _sentences(row, view.options.full))
    if whole := sum((classes := kernel_classes(view)).values()):
        yield labelled("Classes", [f"{shares(dict(view.first(_CLASSES, [*classes.items()])), whole)} of kernel time"])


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
    yield from device_sentences(row)
    if full:
        facts = [
            row.tensor_core_fraction is not None and f"{percent(row.tensor_core_fraction)} of compute on tensor cores",
            row.launch_delay_us is not None and f"launch delay {duration(row.launch_delay_us)}",
            row.queue_depth is not None and f"queue depth {row.queue_depth:.1f}",
        ]
        if any(facts):
            yield ", ".join(fact for fact in facts if fact)
