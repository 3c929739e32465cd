"""The user's lines, by name and with their times."""

from collections import defaultdict
from pathlib import PurePath

from msgspec import Struct

from stepscope.format.samples import MAIN, SHUTDOWN
from stepscope.render.words.view import View, share
from stepscope.tables.lines import LibraryRow, LineRow

_AROUND = 2


class DearLine(Struct):
    name: str
    phase: str | None
    file: str | None
    line: int | None
    total_us: float
    share: float | None


class NearLine(Struct):
    line: int
    text: str
    total_us: float  # Over the whole run.


def dearest_lines(view: View) -> list[DearLine]:
    """Of the stage that the report shows. Where a library has a line's time, its functions stand in."""
    under = view.own(view.tables.library)
    drivers = {(row.file, row.line) for row in under}
    rows = [row for row in view.own(view.tables.lines) if row.process == MAIN and row.file]
    named: list[tuple[str, LibraryRow | LineRow]] = [
        *((short_function(view, row.function), row) for row in under),
        *((place_of(view, row), row) for row in rows if (row.file, row.line) not in drivers),
    ]
    whole_us = view.summary.total_us if view.summary else None
    found = [
        DearLine(name, row.phase, row.file, row.line, row.total_us, share(row.total_us, whole_us))
        for name, row in named
    ]
    return sorted(found, key=lambda line: -line.total_us)


def lines_around(view: View, file: str, line: int, rank: int | None) -> list[NearLine]:
    near = [row for row in view.tables.source if row.file == file and abs(row.line - line) <= _AROUND]
    times_us: dict[int | None, float] = defaultdict(float)
    for row in view.tables.lines:
        if row.file == file and row.rank == (view.rank if rank is None else rank):
            times_us[row.line] += row.total_us
    indent = min((len(row.text) - len(row.text.lstrip()) for row in near), default=0)
    return [NearLine(row.line, row.text[indent:], times_us[row.line]) for row in near]


def place_of(view: View, row: LineRow) -> str:
    if row.file is None:
        unsampled = "Python's exit, not sampled" if row.part == SHUTDOWN else "not sampled"
        return f"in {short_function(view, row.callee)}" if row.callee else unsampled
    text = view.text_of(row.file, row.line)
    where = f"{row.file if view.options.full else file_name(row.file)}:{row.line}"
    return f"{where}  {text or row.function}"


def file_name(file: str) -> str:
    path = PurePath(file)
    return str(PurePath(*path.parts[-2:])) if path.stem == "__init__" else path.name


def short_function(view: View, function: str) -> str:
    """A library's package, its module and the function."""
    package, *rest = function.split(".")
    return function if view.options.full or len(rest) < 3 else f"{package}…{'.'.join(rest[-2:])}"
