"""Stalls and slowdowns."""

from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.render.terminal.console import labelled, plain, table
from stepscope.render.words.stalls import (
    slowdown_sentence,
    slowdowns_by_window,
    slowed_name,
    stall_sentence,
    worst_stalls,
)
from stepscope.render.words.view import View
from stepscope.text import counted, duration

_STALLS = 2


def brief(view: View) -> Iterator[RenderableType]:
    rows = worst_stalls(view)
    lines = [stall_sentence(view, row) for row in view.first(_STALLS, rows)]
    if len(rows) > len(lines):
        lines.append(f"{counted(len(rows), 'stall')} in all")
    if lines:
        yield labelled(plain("Stalls", "bold yellow"), lines)
    if slowdowns := [slowdown_sentence(view, rows) for rows in slowdowns_by_window(view).values()]:
        yield labelled(plain("Slowdown", "bold yellow"), view.first(1, slowdowns[::-1]))


def details(view: View) -> Iterator[RenderableType]:
    for step, rows in slowdowns_by_window(view).items():
        cells = [[slowed_name(row), row.kind, *map(duration, (row.base_us, row.new_us, row.change_us))] for row in rows]
        yield table(
            [
                f"Slower by step {step}" + f" on rank {rows[0].rank}" * view.has_many_ranks,
                "kind",
                "before",
                "after",
                "change",
            ],
            cells,
            whole=True,
        )
