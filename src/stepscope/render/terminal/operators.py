"""The operators that take the most host time, and the spans that the program marks itself."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from stepscope.render.terminal.console import Cell, labelled, plain, table
from stepscope.render.words.view import View
from stepscope.render.words.work import Work, operator_work, span_work
from stepscope.tables.time import OperatorRow, OperatorShapeRow
from stepscope.text import duration, how_many, percent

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
    title = "Operators, self time on the host" if has_device else "Operators, self time"
    return work_table(view, title, operator_work(view, rows), most)


def work_table(view: View, title: str, rows: list[Work], most: int) -> RenderableType:
    cells: list[list[Cell]] = [
        [
            Text.assemble(plain(row.label), plain(f" {row.remark}" if row.remark else "", "dim")),
            how_many(row.calls),
            duration(row.us),
            percent(row.share),
        ]
        for row in view.first(most, rows)
    ]
    return table([title, "calls", view.period, "share"], cells, whole=view.options.full)


def annotations(view: View) -> Iterator[RenderableType]:
    if parts := [f"{row.label} {duration(row.us)}" for row in view.first(_ANNOTATIONS, span_work(view))]:
        yield labelled("Spans", parts if view.options.full else [", ".join(parts)])


def _is_device_bound(view: View) -> bool:
    return view.summary is not None and view.summary.bound_by != "host overhead"
