"""What changed between two runs: the verdict, then what accounts for it."""

from collections.abc import Sequence
from pathlib import PurePath

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text

from stepscope.comparison.difference import ChangeRow, Difference, LineChangeRow, Side, StageChangeRow
from stepscope.link.names import short_name
from stepscope.render.terminal.console import Paragraphs, labelled, plain, table
from stepscope.render.terminal.job import PART_NAMES
from stepscope.text import counted, duration

_MOST_ROWS = 4
_SMALLEST_CHANGE = 0.01  # Of the step.


def render_difference(found: Difference) -> RenderableType:
    smallest_us = _SMALLEST_CHANGE * (found.base.step_us or 0)
    layers = [row for row in found.layers if abs(row.own_change_us) > smallest_us]
    passes_us = sum(abs(row.change_us) for row in found.phases if row.name in ("forward", "backward"))
    if found.race and passes_us < found.limit * (found.base.step_us or 0):
        layers = []  # The timed passes did not change, so a window shows only its own noise.
    others = [f"{row.stage}: {row.verdict}{_interval(row)}" for row in found.stages[1:]]
    return Paragraphs(
        [
            Group(*_headline(found)),
            _changes(found, "Layers" if found.race else "Layers, traced", layers),
            _changes(found, "Phases", found.phases),
            _changes(found, "Lines", found.lines),
            _changes(found, "Kernels", found.kernels),
            _changes(found, "Operators, traced", found.operators),
            _parts(found.parts),
            labelled("Stages", others) if others else None,
            labelled("Warnings", found.warnings) if found.warnings else None,
        ]
    )


def _headline(found: Difference) -> list[RenderableType]:
    sides: list[RenderableType] = [
        labelled(name, [f"{duration(side.step_us)} over {counted(side.steps, 'step')}{_runs(found, side)}"], width=6)
        for name, side in (("Base", found.base), ("New", found.new))
    ]
    if race := found.race:
        sides.append(plain(f"From {counted(race.pairs, 'pair')} of processes, in {duration(race.total_us)}.", "dim"))
    if found.change is None:
        return [plain("Unclear: there are too few steady steps to compare.", "bold"), *sides]
    if found.verdict == "same":
        verdict = plain(f"The same, to within {100 * found.limit:g}%", "bold")
    elif found.verdict == "unclear":
        verdict = plain("Unclear", "bold")
        advice = "Give it more --seconds." if found.race else "Race the two programs, with `stepscope race`."
        sides.append(plain(f"The noise hides any change of that size. {advice}", "dim"))
    else:
        verdict = plain(f"{abs(found.change):.0%} {found.verdict}", "bold red" if found.change > 0 else "bold green")
    unit = f", for each {found.stage} {'sample' if found.per_sample else 'step'}"
    return [Text.assemble(verdict, plain(_interval(found) + unit)), *sides]


def _interval(of: Difference | StageChangeRow) -> str:
    return "" if of.change is None else f" ({of.change_low:+.1%} to {of.change_high:+.1%})"


def _runs(found: Difference, side: Side) -> str:
    return "" if found.race else f" in {side.runs[0] if len(side.runs) == 1 else counted(len(side.runs), 'run')}"


def _parts(rows: Sequence[ChangeRow]) -> RenderableType | None:
    named = [replace(row, name=f"{row.stage} steps" if row.stage else PART_NAMES[row.name or ""]) for row in rows]
    return _table("Job, in all", named, sum(row.base_us or 0 for row in rows))


def _changes(found: Difference, title: str, rows: Sequence[ChangeRow]) -> RenderableType | None:
    return _table(title, rows, found.base.step_us or 0)


def _table(title: str, rows: Sequence[ChangeRow], whole_us: float) -> RenderableType | None:
    shown = [row for row in rows if abs(row.change_us) > _SMALLEST_CHANGE * whole_us]
    cells = [
        [
            _name(row),
            duration(row.base_us),
            duration(row.new_us),
            f"{'+' if row.change_us > 0 else ''}{duration(row.change_us)}",
        ]
        for row in shown[:_MOST_ROWS]
    ]
    return table([title, "base", "new", "change"], cells) if cells else None


def _name(row: ChangeRow) -> str:
    if isinstance(row, LineChangeRow):  # A side that lacks it may only have had no sample there.
        return f"{PurePath(row.file).name}:{row.line} ({row.phase})  {row.name}"
    name = "(no layer)" if row.name is None else row.name or getattr(row, "model", None) or ""
    return short_name(name) + (" (added)" if row.base_us is None else " (removed)" if row.new_us is None else "")
