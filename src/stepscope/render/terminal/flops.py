"""How much arithmetic a step does, and how fast."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from stepscope.render.terminal.console import Cell, labelled, plain, table
from stepscope.render.terminal.view import View
from stepscope.text import NOT_MEASURED, duration, percent, size


def brief(view: View) -> Iterator[RenderableType]:
    if view.summary and view.summary.tokens_counted:
        yield labelled("Tokens", [f"Counted as {view.summary.tokens_counted}."])
    for row in view.own(view.tables.utilisation):
        line = f"{'at least ' * (row.uncounted != 0)}{_flops(row.flops)} a step, {_flops(row.flops_per_second)}/s"
        if row.utilisation is not None:
            line += f", {row.utilisation:.1%} of the peak of {_flops(row.peak_flops_per_second)}/s"
        how = ["from tokens and weights, without attention; --shapes counts operators"] * (row.method == "tokens")
        how += [f"{percent(row.uncounted)} of the arithmetic's time is in kernels with no formula"] * bool(
            row.uncounted
        )
        yield labelled("FLOPs", [line, *how])


def details(view: View) -> Iterator[RenderableType]:
    cells: list[list[Cell]] = [
        [
            Text.assemble(plain(row.name), plain(f" {row.shapes}", "dim")),
            duration(row.time_us),
            _flops(row.flops_per_second),
            NOT_MEASURED if row.flops_per_byte is None else f"{row.flops_per_byte:,.1f}",
        ]
        for row in view.own(view.tables.roofline)
    ]
    if cells:
        yield table(["Arithmetic", "in all", "a second", "a byte"], cells, whole=True)


def _flops(count: float | None) -> str:
    return size(count).upper().replace("B", "FLOP")
