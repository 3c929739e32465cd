"""How `diff` and `race` give a difference, and the exit status that goes with it."""

import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from stepscope.api.output import SCHEMA, write_file
from stepscope.comparison.compare import SAME_WITHIN
from stepscope.comparison.difference import Difference
from stepscope.errors import UsageError
from stepscope.render.terminal.console import console
from stepscope.render.terminal.difference import render_difference
from stepscope.text import printable

_REGRESSION = 1
_UNCLEAR = 3

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Page = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write the result as a page.")]
Stage = Annotated[str | None, typer.Option(metavar="NAME", help="The stage to compare, in place of train.")]
FailAbove = Annotated[
    float | None,
    typer.Option(
        metavar="PERCENT",
        min=0,
        help="Exit with 0 if any slowing is shown to be under this, with 1 if it is over, and else with 3.",
    ),
]


def limit_of(fail_above: float | None) -> float:
    if fail_above is not None and not math.isfinite(fail_above):
        raise UsageError(f"--fail-above takes a percentage, such as 5, not {fail_above}.")
    return SAME_WITHIN if fail_above is None else fail_above / 100


def print_json(result: msgspec.Struct) -> None:
    sys.stdout.buffer.write(msgspec.json.encode({"schema": SCHEMA, **msgspec.structs.asdict(result)}) + b"\n")


def show(found: Difference, as_json: bool, html: Path | None, inputs: Iterable[str] = ()) -> None:
    if as_json:
        print_json(found)
    else:
        console().print(render_difference(found))
    if html is not None:
        from stepscope.render.page.html import diff_page

        write_page(html, diff_page(found), inputs)


def write_page(path: Path, page: str, inputs: Iterable[str] = ()) -> None:
    write_file(path, page, inputs)
    print(f"Wrote {printable(str(path))}", file=sys.stderr)


def exit_by_gate(found: Difference, fail_above: float | None) -> None:
    if fail_above is None or (found.change_high is not None and found.change_high < found.limit):
        return
    if (found.change or 0) > found.limit and (found.change_low or 0) > 0:
        print(f"Slower by {found.change:.1%}, which is over {fail_above:g}%.", file=sys.stderr)
        raise typer.Exit(_REGRESSION)
    print(f"These runs cannot show whether it is slower by over {fail_above:g}%.", file=sys.stderr)
    raise typer.Exit(_UNCLEAR)
