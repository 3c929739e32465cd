"""Where a device's time goes, and what keeps it idle."""

from collections import Counter
from collections.abc import Iterator

from stepscope.render.words.view import View, share, shares
from stepscope.tables.device import DeviceRow
from stepscope.text import percent

_QUEUED_WORTH_SHOWING = 0.2


def busy_parts(row: DeviceRow) -> dict[str, float | None]:
    return {"compute": row.compute_us, "exposed communication": row.comm_exposed_us, "copies": row.copy_us}


def idle_parts(row: DeviceRow) -> dict[str, float | None]:
    """By what the host was doing."""
    return {
        "loading data": row.idle_data_us,
        "launching": row.idle_launch_us,
        "Python": row.idle_python_us,
        "syncs": row.idle_sync_us,
    }


def device_sentences(row: DeviceRow) -> Iterator[str]:
    whole = row.busy_us + row.idle_us
    for word, us, parts in (("busy", row.busy_us, busy_parts(row)), ("idle", row.idle_us, idle_parts(row))):
        yield f"{word} {percent(share(us, whole))}: {shares(parts, whole)}".removesuffix(": ")
    if (queued := share(row.idle_queued_us, whole) or 0) >= _QUEUED_WORTH_SHOWING:
        yield f"idle with work in its queue {percent(queued)}, so not waiting for the host"


def kernel_classes(view: View) -> dict[str, float]:
    """The time of each category of kernels, the largest first."""
    classes: Counter[str] = Counter()
    for kernel in view.own(view.tables.kernels):
        classes.update({kernel.category: kernel.total_us})
    return dict(classes.most_common())
