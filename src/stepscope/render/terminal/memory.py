"""What holds the memory at its peak, and which layers to recompute."""

from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.render.terminal.console import labelled, table
from stepscope.render.words.view import View, layer_label
from stepscope.tables.memory import MemoryRow
from stepscope.text import duration, size


def brief(view: View) -> Iterator[RenderableType]:
    peaks = view.of_rank(view.tables.memory)
    # Beside a device, the host's tensors are seldom what runs out.
    peaks = sorted(peaks, key=lambda row: (row.device == "cpu", -row.peak_bytes))
    lines = [line for row in view.first(1, peaks) for line in _sentences(row, view.stage)]
    for best in view.own(view.tables.checkpointing)[:1]:
        lines.append(f"checkpointing {best.name} frees {size(best.freed_bytes)} for {duration(best.added_us)} a step")
    if lines:
        yield labelled("Memory", lines)


def details(view: View) -> Iterator[RenderableType]:
    kept = sorted(view.own(view.tables.layers), key=lambda row: -(row.activation_bytes or 0))
    if cells := [
        [layer_label(row.model, row.name), size(row.activation_bytes)] for row in kept if row.activation_bytes
    ]:
        yield table(["Activations", "size"], cells, whole=True)
    rows = view.own(view.tables.checkpointing)
    if cells := [[row.name, size(row.freed_bytes), duration(row.added_us)] for row in rows]:
        yield table(["Checkpointing", "frees", "adds"], cells, whole=True)


def _sentences(row: MemoryRow, stage: str | None) -> Iterator[str]:
    place = "".join(f" {word} {name}" for word, name in (("in", row.phase), ("of layer", row.layer)) if name)
    if row.stage not in (stage, None):
        place += f" ({row.stage})"
    yield f"{row.device} reaches {'at least ' * row.is_lower_bound}{size(row.peak_bytes)}{place}"
    parts = {
        "parameters": row.parameter_bytes,
        "gradients": row.gradient_bytes,
        "optimizer": row.optimizer_bytes,
        "activations": row.activation_bytes,
    }
    if any(parts.values()):
        parts["other"] = row.other_bytes
        yield ", ".join(f"{name} {size(count)}" for name, count in parts.items() if count)
