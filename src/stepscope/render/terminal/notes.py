"""How far to trust the rest: what was traced, and what went wrong."""

from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.render.terminal.console import labelled, plain
from stepscope.render.words.tracing import about_tracing
from stepscope.render.words.view import View

_WARNINGS = 4


def tracing(view: View) -> Iterator[RenderableType]:
    if sentence := about_tracing(view):
        yield labelled("Tracing", [sentence])


def warnings(view: View) -> Iterator[RenderableType]:
    distinct = list(dict.fromkeys(view.tables.warnings))
    shown = view.first(_WARNINGS, distinct)
    for warning in shown:
        yield labelled(plain("Warning", "bold yellow"), [warning])
    if len(distinct) > len(shown):
        yield labelled("", [f"--full shows all {len(distinct):,} warnings."])
