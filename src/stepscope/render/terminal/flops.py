"""Arithmetic, by step and by operator."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from stepscope.render.terminal.console import Cell, labelled, plain, table
from stepscope.render.words.flops import flops_sentences
from stepscope.render.words.view import View
from stepscope.text import NOT_MEASURED, duration, flops


def brief(view: View) -> Iterator[RenderableType]:
    if view.summary and view.summary.tokens_counted:
        yield labelled("Tokens", [f"Counted as {view.summary.tokens_counted}."])
    for row in view.own(view.tables.utilisation):
        yield labelled("FLOPs", flops_sentences(row))


def details(view: View) -> Iterator[RenderableType]:
    cells: list[list[Cell]] = [
        [
            Text.assemble(plain(row.name), plain(f" {row.shapes}", "dim")),
            duration(row.time_us),
            flops(row.flops_per_second),
            NOT_MEASURED if row.flops_per_byte is None else f"{row.flops_per_byte:,.1f}",
        ]
        for row in view.own(view.tables.roofline)
    ]
    if cells:
        yield table(["Arithmetic", "in all", "a second", "a byte"], cells, whole=True)
