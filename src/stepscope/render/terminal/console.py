"""The pieces that every section is made of. Text goes through `plain`, so none of it is markup or terminal codes."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from stepscope.render.words.phrase import Phrase
from stepscope.text import printable

_WIDEST = 110  # Beyond this the eye loses the way from a name to its figures.
_LABEL_WIDTH = 10
_EIGHTHS = " ▏▎▍▌▋▊▉"
_STYLES = {"": "", "strong": "bold", "faint": "dim", "good": "bold green", "bad": "bold red"}

Cell = str | Text


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
        stream.reconfigure(errors="replace")  # An ASCII terminal has no µ.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def as_text(renderable: RenderableType) -> str:
    """At 80 columns, with no colour."""
    out = io.StringIO()
    Console(file=out, width=80, color_system=None, force_jupyter=False, markup=False, emoji=False).print(renderable)
    return out.getvalue().rstrip("\n")


def plain(cell: Cell, style: str = "") -> Text:
    return cell if isinstance(cell, Text) else Text.assemble((printable(cell), style))


def spoken(phrase: Phrase) -> Text:
    return Text.assemble(*(plain(words, _STYLES[tone]) for words, tone in phrase))


def bar(fraction: float, width: int, style: str) -> Text:
    whole, eighths = divmod(round(min(max(fraction, 0), 1) * width * 8), 8)
    return Text("█" * whole + _EIGHTHS[eighths].strip(), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, names: int = 1, whole: bool = False) -> Table:
    """The first `names` columns hold text, which is cut to fit unless `whole`. The others hold figures."""
    grid = Table(box=None, expand=True, pad_edge=False, padding=(0, 0, 0, 2), header_style="dim")
    for index, heading in enumerate(headings):
        title = plain(heading, "" if index else "bold not dim")
        if index < names:
            grid.add_column(title, ratio=1, no_wrap=not whole, overflow="fold" if whole else "ellipsis")
        else:
            grid.add_column(title, justify="right", no_wrap=True, min_width=5)
    for row in rows:
        grid.add_row(*map(plain, row))
    return grid


def labelled(label: Cell, lines: Iterable[Cell], width: int = _LABEL_WIDTH) -> Table:
    """A few sentences that hang from a word in the margin."""
    grid = Table.grid(expand=True)
    grid.add_column(width=width, no_wrap=True)
    grid.add_column(ratio=1, overflow="fold")
    grid.add_row(plain(label, "bold"), Text("\n").join(map(plain, lines)))
    return grid


def together(parts: Iterable[RenderableType]) -> Group | None:
    """One paragraph, or none."""
    group = Group(*parts)
    return group if group.renderables else None


class Paragraphs:
    """With an empty line between each two, and no spaces at the ends of lines."""

    def __init__(self, paragraphs: Iterable[RenderableType | None]) -> None:
        self._paragraphs = [paragraph for paragraph in paragraphs if paragraph is not None]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        options = options.update(width=min(options.max_width, _WIDEST), height=None)
        for index, paragraph in enumerate(self._paragraphs):
            if index:
                yield Segment.line()
            for line in console.render_lines(paragraph, options, pad=False):
                while line and not line[-1].text.strip():
                    line.pop()
                yield from line[:-1]
                yield from (Segment(last.text.rstrip(), last.style) for last in line[-1:])
                yield Segment.line()
