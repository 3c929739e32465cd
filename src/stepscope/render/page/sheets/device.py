"""What each GPU did, why it idled, and what a step waits for."""

from msgspec import Struct

from stepscope.render.page.sheets.scene import Absence, Part, Scene, parts
from stepscope.render.words.device import busy_parts, device_sentences, idle_parts, kernel_classes
from stepscope.render.words.view import share
from stepscope.tables.device import CopyRow, CriticalPathRow, DeviceRow


class Device(Struct):
    row: DeviceRow
    sentences: list[str]
    splits: dict[str, list[Part]]  # By title. Every share is of all the device's time.


class PathPart(Struct):
    row: CriticalPathRow
    share: float | None


class DeviceSheet(Struct):
    devices: list[Device] | Absence
    classes: list[Part]
    path: list[PathPart]
    copies: list[CopyRow]


def device_sheet(scene: Scene) -> DeviceSheet:
    tables, classes, path = scene.tables, kernel_classes(scene), scene.own(scene.tables.critical_path)
    path_us = sum(row.per_step_us for row in path)
    return DeviceSheet(
        devices=[_device(row) for row in scene.of_rank(tables.devices)] or _no_device(scene),
        classes=parts(sum(classes.values()), *((name, "bar", us) for name, us in classes.items())),
        path=[PathPart(row, share(row.per_step_us, path_us)) for row in path],
        copies=scene.of_rank(tables.copies),
    )


def _no_device(scene: Scene) -> Absence:
    if scene.about.device:
        why = (
            f"The run had a {scene.about.device}, but its traces hold no work on it. Any warning about that is in Run."
        )
        return scene.untraced("GPU work") or Absence("No GPU work here", why)
    return Absence("No GPU work here", "This trace holds none." if scene.is_foreign else "This run used no GPU.")


def _device(row: DeviceRow) -> Device:
    whole_us, queued_us = row.busy_us + row.idle_us, row.idle_queued_us
    busy = zip(busy_parts(row).items(), ("tone-1", "tone-4", "tone-2"), strict=True)
    idle = zip(idle_parts(row).items(), ("data", "tone-7", "tone-8", "tone-3"), strict=True)
    splits = {
        "All its time, in which copies can overlap other work": parts(
            whole_us,
            *((label, colour, us or None) for (label, us), colour in busy),
            ("idle with work in its queue", "tone-5", queued_us or None),
            ("idle" if queued_us is None else "idle with nothing queued", "tone-6", row.idle_us - (queued_us or 0)),
        ),
        "What the host was doing while it idled": parts(
            whole_us, *((label, colour, us) for (label, us), colour in idle)
        ),
        "Communication": parts(
            whole_us,
            ("exposed", "tone-4", row.comm_exposed_us),
            ("hidden behind computing", "tone-2", row.comm_us - row.comm_exposed_us),
        ),
    }
    shown = {title: own for title, own in splits.items() if any(part.value for part in own)}
    return Device(row, list(device_sentences(row)), shown)
