"""Hung ranks, and memory that ran out. These come before all else."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from stepscope.format.memory import ROLE_NAMES
from stepscope.render.terminal.console import labelled, plain, table
from stepscope.render.words.failures import HELD_ROLES, hang_state, hang_title, hung_ranks, last_out_of_memory
from stepscope.render.words.view import View, layer_label
from stepscope.tables.ranks import HangRow
from stepscope.text import size

_MOST_HANGS, _MOST_LAYERS = 6, 5
_RANKS_WIDTH = 13


def hangs(view: View) -> RenderableType | None:
    if not (rows := view.tables.hangs):
        return None
    shown = view.first(_MOST_HANGS, rows)
    lines = [labelled(plain(hung_ranks([row]), "bold"), _hang(row), _RANKS_WIDTH) for row in shown]
    more = [plain(f"--full shows all {len(rows):,} places.", "dim")] * (len(lines) < len(rows))
    return Group(plain(hang_title(rows), "bold red"), *lines, *more)


def _hang(row: HangRow) -> Iterator[Text]:
    yield plain(hang_state(row))
    if row.file is not None:
        yield plain(f"{row.file}:{row.line} in {row.function}", "cyan")


def out_of_memory(view: View) -> RenderableType | None:
    if (error := last_out_of_memory(view)) is None:
        return None
    place = [plain(f"{error.row.file}:{error.row.line}", "cyan")] if error.row.file else []
    cells = [
        [layer_label(row.model, row.name), *(size(getattr(row, f"{role}_bytes")) for role in HELD_ROLES)]
        for row in view.first(_MOST_LAYERS, error.held)
    ]
    layers = [table(["Held by", *(ROLE_NAMES[role] for role in HELD_ROLES)], cells)] if cells else []
    return Group(plain(error.title, "bold red"), *place, plain(error.amounts), *layers)
