"""The whole job's time, by part."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from stepscope.format.samples import STEPS
from stepscope.render.terminal.console import Cell, bar, plain, table
from stepscope.render.words.headline import WORTH_A_ROW, part_name
from stepscope.render.words.lines import place_of
from stepscope.render.words.view import View, share
from stepscope.tables.lines import JobRow
from stepscope.text import duration, percent

_MOST_LINES = 3
_BAR_WIDTH = 24


def job(view: View) -> Iterator[RenderableType]:
    whole_us = view.job_us
    if not whole_us:
        yield Text("This run has no account of its whole job. `stepscope run` records one.")
        return
    rows: list[list[Cell]] = []
    for row in view.of_rank(view.tables.job):
        name = part_name(row.part, row.stage)
        fraction = share(row.total_us, whole_us)
        rows.append(
            [
                Text.assemble(plain(f"{name:<19} ", "bold"), bar(fraction or 0, _BAR_WIDTH, "blue")),
                duration(row.total_us),
                percent(fraction),
            ]
        )
        inner = [each for each in _inside(view, row) if view.options.full or each[1] > WORTH_A_ROW * whole_us]
        rows += [[plain(f"  {name}", style), duration(us), percent(us / whole_us)] for name, us, style in inner]
    yield table(["Job", "time", "share"], rows, whole=view.options.full)


def _inside(view: View, part: JobRow) -> list[tuple[str, float, str]]:
    """What a part was doing, then its dearest lines. The two overlap."""
    place = part.part, part.stage
    found = [
        (row.activity, row.total_us, "")
        for row in view.of_rank(view.tables.activities)
        if (row.part, row.stage) == place
    ]
    lines = [row for row in view.of_rank(view.tables.lines) if (row.process, row.part, row.stage) == ("main", *place)]
    shown = view.first(_MOST_LINES, lines) if part.part != STEPS else ()
    return found + [(place_of(view, row), row.total_us, "dim") for row in shown]
