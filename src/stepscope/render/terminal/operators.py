"""The operators that take the most host time, and the spans that the program marks itself."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from stepscope.link.names import short_name
from stepscope.render.terminal.compiling import layers_of_kernels
from stepscope.render.terminal.console import Cell, labelled, plain, table
from stepscope.render.terminal.view import View, share
from stepscope.tables.time import OperatorRow, OperatorShapeRow
from stepscope.text import duration, percent

_OPERATORS = 4
_SHAPES = 15
_ANNOTATIONS = 3


def operators(view: View) -> RenderableType | None:
    rows: Sequence[OperatorRow | OperatorShapeRow] = view.own(view.tables.operators)
    most = _OPERATORS
    if view.options.shapes:
        rows, most = view.own(view.tables.operator_shapes), _SHAPES
        if not rows:
            return Text("No shapes were recorded. Add --shapes to `stepscope run`, or record_shapes to torch.profiler.")
    if not rows:
        return None
    has_device = any(row.device_us for row in rows)
    if has_device and not (view.options.shapes or view.options.full) and _is_device_bound(view):
        return None  # The host's time in them is then mostly waiting, and the kernels say more.
    rows = sorted(rows, key=lambda row: -view.time(row.per_step_us, row.self_us))
    whole = view.whole(view.time(row.per_step_us, row.self_us) for row in rows)
    cells: list[list[Cell]] = []
    layers = layers_of_kernels(view)
    for row in view.first(most, rows):
        name = plain(short_name(row.name))
        if row.name in layers:
            name = Text.assemble(plain(f"fused: {layers[row.name]} "), plain(row.name, "dim"))
        if isinstance(row, OperatorShapeRow):
            name.append(plain(f" {row.shapes}", "dim"))
        us = view.time(row.per_step_us, row.self_us)
        cells.append([name, view.calls(row.calls), duration(us), percent(share(us, whole))])
    title = "Operators, self time on the host" if has_device else "Operators, self time"
    return table([title, "calls", view.period, "share"], cells, whole=view.options.full)


def annotations(view: View) -> Iterator[RenderableType]:
    rows = view.first(_ANNOTATIONS, view.own(view.tables.annotations))
    parts = [f"{short_name(row.name)} {duration(view.time(row.per_step_us, row.total_us))}" for row in rows]
    if parts:
        yield labelled("Spans", parts if view.options.full else [", ".join(parts)])


def _is_device_bound(view: View) -> bool:
    return view.summary is not None and view.summary.bound_by != "host overhead"
