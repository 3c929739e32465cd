"""The chain of work that sets a step's length."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.render.terminal.console import labelled, table
from stepscope.render.words.view import View, layer_label, share, shares
from stepscope.text import NOT_MEASURED, duration, percent

_LEAST_SHARE = 0.002


def brief(view: View) -> Iterator[RenderableType]:
    """With no device, the path is the training thread, which the other sections already show."""
    rows = view.own(view.tables.critical_path)
    if not any(row.on_device for row in rows):
        return
    parts: dict[str, float] = defaultdict(float)
    for row in rows:
        parts[f"{row.phase or 'work'} on {'GPU' if row.on_device else 'host'}"] += row.per_step_us
    longest = sorted(parts.items(), key=lambda part: -part[1])
    yield labelled("Critical", [f"path: {shares(dict(view.first(3, longest)), sum(parts.values()))}"])


def details(view: View) -> Iterator[RenderableType]:
    rows = sorted(view.own(view.tables.critical_path), key=lambda row: -row.per_step_us)
    whole = sum(row.per_step_us for row in rows)
    cells = [
        [
            row.operator or "between operators",
            layer_label(row.model, row.layer),
            row.phase or NOT_MEASURED,
            "GPU" if row.on_device else "host",
            duration(row.per_step_us),
            percent(share(row.per_step_us, whole)),
        ]
        for row in rows
        if row.per_step_us > _LEAST_SHARE * whole
    ]
    if cells:
        yield table(["Critical path", "layer", "phase", "on", "a step", "share"], cells, names=2, whole=True)
