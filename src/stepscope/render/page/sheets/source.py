"""The user's files, with each line's time and all that is known to have happened on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from msgspec import Struct, field
from pygments.lexers.python import PythonLexer
from pygments.token import Token, is_token_subtype

from stepscope.format.samples import MAIN, STEPS
from stepscope.render.page.sheets.findings import line_in_source
from stepscope.render.page.sheets.scene import Absence, Place, Scene
from stepscope.render.words.compiling import KINDS
from stepscope.render.words.failures import hang_state, hung_ranks
from stepscope.render.words.headline import part_name
from stepscope.render.words.lines import file_name
from stepscope.tables.lines import LibraryRow, LineRow
from stepscope.text import counted

_CLASSES = {
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Function: "defined",
    Token.Name.Class: "defined",
    Token.Literal: "literal",
}
_Note = tuple[str | None, int | None, str, Place]  # A file and a line, and what to say there.


class Note(Struct):
    words: str
    place: Place


class Stay(Struct):
    """A row of `lines`."""

    during: str
    callee: str | None
    total_us: float
    cpu_us: float | None
    device_us: float | None


class SourceLine(Struct, omit_defaults=True):
    line: int
    tokens: list[tuple[str, str]] = field(default_factory=list)  # Each with its class. Empty where the run has none.
    function: str | None = None
    margin: dict[str, float] = field(default_factory=dict)
    total_us: float = 0  # On the host, in the margin's columns.
    stays: list[Stay] = field(default_factory=list)
    library: list[LibraryRow] = field(default_factory=list)
    layers: list[tuple[str, str]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


class SourceFile(Struct):
    path: str
    name: str
    total_us: float
    lines: list[SourceLine]


class SourceSheet(Struct):
    files: list[SourceFile]  # The dearest first.
    unplaced_us: float


def source_sheet(scene: Scene) -> SourceSheet | Absence:
    tables, files = scene.tables, defaultdict[str, dict[int, SourceLine]](dict)
    rows = scene.of_rank(tables.lines)
    if not rows and ((absence := scene.left_out("lines", "lines")) or not tables.source):
        return absence or scene.unsampled("lines")

    def at(file: str, line: int | None) -> SourceLine:
        return files[file].setdefault(line or 0, SourceLine(line or 0))

    for text in tables.source:
        at(text.file, text.line).tokens = _tokens(text.text)
    for row in (row for row in rows if row.file):
        _add(at(row.file or "", row.line), row, is_in_margin=row.stage in (scene.stage, None))
    for function in scene.of_rank(tables.library):
        at(function.file, function.line).library.append(function)
    for inside in scene.own(tables.layer_lines):
        at(inside.file, inside.line).layers.append((inside.model, inside.layer))
    for file, line, words, place in _notes(scene):
        if file is not None:
            at(file, line).notes.append(Note(words, place))
    found = [
        SourceFile(
            path, file_name(path), sum(each.total_us for each in lines.values()), [lines[n] for n in sorted(lines)]
        )
        for path, lines in files.items()
    ]
    unplaced = (row for row in rows if row.file is None and row.process == MAIN and row.stage in (scene.stage, None))
    return SourceSheet(sorted(found, key=lambda file: -file.total_us), sum(row.total_us for row in unplaced))


def _add(line: SourceLine, row: LineRow, is_in_margin: bool) -> None:
    during = f"{row.stage} {row.phase or 'steps'}" if row.part == STEPS else part_name(row.part)
    during += " (workers)" * (row.process != MAIN)
    line.function = row.function
    line.stays.append(Stay(during, row.callee, row.total_us, row.cpu_us, row.device_us))
    if is_in_margin:
        column = "workers" if row.process != MAIN else row.phase or "outside"
        line.total_us += row.total_us
        for name, us in ((column, row.total_us), ("device", row.device_us)):
            if us:
                line.margin[name] = line.margin.get(name, 0) + us


def _notes(scene: Scene) -> Iterator[_Note]:
    tables = scene.tables
    for number, finding in enumerate(tables.findings, 1):
        yield *line_in_source(scene, finding), f"{number}. {finding.title}", {"view": "answer", "finding": number}
    events = defaultdict(list)
    for event in scene.of_rank(tables.compilations):
        events[event.file, event.line, event.kind].append(event)
    for (file, line, kind), alike in events.items():
        steps = sorted({each.step for each in alike if each.step is not None})
        when = (
            "" if not steps else f" in step {steps[0]}" if len(steps) == 1 else f" in steps {steps[0]} to {steps[-1]}"
        )
        words = counted(len(alike), KINDS[kind]) + when + (f": {alike[-1].reason}" if alike[-1].reason else "")
        yield file, line, words, {"view": "compiling", "file": file, "line": line}
    stalls: Counter[tuple[str | None, int | None, str]] = Counter(
        (row.file, row.line, row.stage) for row in scene.of_rank(tables.stalls) if row.ended or not tables.hangs
    )
    for (file, line, stage), count in stalls.items():
        yield file, line, f"{counted(count, 'stall')} in {stage}", {"view": "stalls", "stage": stage}
    for hang in tables.hangs:
        yield hang.file, hang.line, f"{hung_ranks([hang]).capitalize()}: {hang_state(hang)}", {"view": "stalls"}
    for file, line in dict.fromkeys((row.file, row.line) for row in tables.out_of_memory):
        yield file, line, "Out of memory", {"view": "memory"}


@lru_cache(maxsize=1 << 14)
def _tokens(text: str) -> list[tuple[str, str]]:
    """The run holds no string or comment, so no line depends on the one before."""
    found = (
        (next((name for family, name in _CLASSES.items() if is_token_subtype(kind, family)), ""), piece)
        for _, kind, piece in PythonLexer().get_tokens_unprocessed(text)
    )
    return [(name, "".join(piece for _, piece in run)) for name, run in groupby(found, lambda token: token[0])]
