"""What to change, largest saving first."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from stepscope.render.terminal.console import labelled, plain, spoken
from stepscope.render.terminal.lines import source_around
from stepscope.render.words.findings import how_much, how_to_try, nothing_found, what_it_saves, where_it_is
from stepscope.render.words.view import View
from stepscope.tables.findings import FindingRow
from stepscope.text import counted

_EXPLAINED = 2  # Those after these get one line each.
_LISTED = 5
_MARGIN = 3


def findings(view: View) -> RenderableType | None:
    rows = [row for row in view.tables.findings if view.options.stage is None or row.stage in (view.stage, None)]
    if not rows:
        return None if view.summary is None else spoken(nothing_found(view, view.summary))
    explained = len(view.first(_EXPLAINED, rows))
    parts: list[RenderableType] = [
        _finding(view, number, row, number <= explained) for number, row in enumerate(view.first(_LISTED, rows), 1)
    ]
    if len(rows) > explained:
        parts.append(Text(f"{'':{_MARGIN}}--full explains all {counted(len(rows), 'finding')}.", "dim"))
    return Group(*parts)


def _finding(view: View, number: int, row: FindingRow, explained: bool) -> RenderableType:
    title = plain(row.title, "bold")
    lines = [title]
    if saving := what_it_saves(row):
        title.append(": ").append(saving, "bold green")
        if explained:
            lines.append(plain(how_much(view, row), "green"))
    if row.stage not in (view.stage, None) and not (explained and row.saving_low is not None):
        title.append(plain(f" ({row.stage})"))
    if not explained:
        return labelled(f"{number}.", lines, _MARGIN + (number > 9))
    lines += [plain(place, "cyan")] if (place := where_it_is(row)) else []
    words = [plain(row.evidence), Text.assemble(("Fix: ", "bold"), plain(row.fix.replace("`", "")))]
    if command := how_to_try(row):
        words.append(Text.assemble(("Try: ", "bold"), plain(command)))
    source = (
        source_around(view, row.file, row.line, row.rank)
        if row.file and row.line and (number == 1 or view.options.full)
        else []
    )
    margin = _MARGIN + (number > 9)
    code = [Padding(Text("\n", no_wrap=True, overflow="ellipsis").join(source), (0, 0, 0, margin))] if source else []
    return Group(labelled(f"{number}.", lines, margin), *code, labelled("", words, margin))
