"""The user's lines, with their times."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from stepscope.format.samples import MAIN, STEPS, WORKER
from stepscope.render.terminal.console import Cell, plain, table
from stepscope.render.words.lines import dearest_lines, lines_around, place_of, short_function
from stepscope.render.words.view import View, share
from stepscope.tables.lines import LineRow
from stepscope.text import duration, percent

_BRIEF, _LISTED = 5, 25
_WORTH_A_ROW = 0.01  # Of the job.


def brief_lines(view: View) -> RenderableType | None:
    shown = view.first(_BRIEF, dearest_lines(view))
    cells = [[line.name, line.phase or "", duration(line.total_us), percent(line.share)] for line in shown]
    return table(["Lines", "phase", "in all", "share"], cells, whole=view.options.full) if cells else None


def lines(view: View) -> Iterator[RenderableType]:
    rows = view.of_rank(view.tables.lines)
    rows = [row for row in rows if view.options.stage in (None, row.stage)]
    if not rows:
        yield Text("This run has no samples of its lines. `stepscope run` records them.")
    for process, title in ((MAIN, "Lines"), (WORKER, "Lines in loaders' workers")):
        own = [row for row in rows if row.process == process]
        whole_us = view.job_us if process == MAIN else sum(row.total_us for row in own)
        has_device = any(row.device_us for row in own)
        cells: list[list[Cell]] = []
        for row in view.first(_LISTED, [row for row in own if view.options.full or _is_worth_a_row(row, whole_us)]):
            figures = [duration(row.cpu_us), *[duration(row.device_us)] * has_device, duration(row.total_us)]
            cells.append([place_of(view, row), _when(view, row), *figures, percent(share(row.total_us, whole_us))])
            under = _under(view, row, whole_us)
            if row.file and row.callee and not under:
                cells.append([plain(f"  mostly {short_function(view, row.callee)}", "dim")])
            for name, us in under:
                blanks = [""] * (len(figures))
                cells.append(
                    [
                        plain(f"  {short_function(view, name)}", "dim"),
                        *blanks,
                        duration(us),
                        percent(share(us, whole_us)),
                    ]
                )
        if cells:
            yield table([title, "in", "CPU", *["device"] * has_device, "wall", "share"], cells, whole=view.options.full)


def source_around(view: View, file: str, line: int, rank: int | None) -> list[Text]:
    """A few lines of source, with the time of each over the whole run in the margin."""
    shown = []
    for each in lines_around(view, file, line, rank):
        time, is_it = duration(each.total_us) if each.total_us else "", each.line == line
        shown.append(plain(f"{time:>8} {each.line:>5} {'>' if is_it else '│'} {each.text}", "" if is_it else "dim"))
    return shown


def _is_worth_a_row(row: LineRow, whole_us: float) -> bool:
    return max(row.total_us, row.device_us or 0) >= _WORTH_A_ROW * whole_us / 2


def _when(view: View, row: LineRow) -> str:
    if row.part != STEPS:
        return row.part.replace("_", " ")
    return f"{row.phase}" if row.stage == view.stage else f"{row.stage} {row.phase}"


def _under(view: View, row: LineRow, whole_us: float) -> list[tuple[str, float]]:
    place = row.rank, row.part, row.stage, row.phase, row.file, row.line
    own = [
        each
        for each in view.tables.library
        if (each.rank, each.part, each.stage, each.phase, each.file, each.line) == place
    ]
    worth = [
        (each.function, each.total_us) for each in own if view.options.full or each.total_us >= _WORTH_A_ROW * whole_us
    ]
    return list(view.first(_BRIEF, worth)) if row.process == MAIN else []
