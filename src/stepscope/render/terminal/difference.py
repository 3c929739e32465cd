"""What changed between two runs: the verdict, then what accounts for it."""

from collections.abc import Sequence

from msgspec.structs import replace
from rich.console import Group, RenderableType

from stepscope.comparison.difference import ChangeRow, Difference
from stepscope.render.terminal.console import Paragraphs, labelled, plain, spoken, table
from stepscope.render.words.headline import part_name
from stepscope.render.words.verdict import (
    SMALLEST_CHANGE,
    change_name,
    changed_layers,
    other_verdicts,
    remarks,
    side_sentence,
    verdict,
)
from stepscope.text import duration

_MOST_ROWS = 4


def render_difference(found: Difference) -> RenderableType:
    layers, others = changed_layers(found), other_verdicts(found)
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
    sides = (("Base", found.base), ("New", found.new))
    return [
        spoken(verdict(found)),
        *(labelled(name, [side_sentence(found, side)], width=6) for name, side in sides),
        *(plain(remark, "dim") for remark in remarks(found)),
    ]


def _parts(rows: Sequence[ChangeRow]) -> RenderableType | None:
    named = [replace(row, name=part_name(row.name or "", row.stage)) for row in rows]
    return _table("Job, in all", named, sum(row.base_us or 0 for row in rows))


def _changes(found: Difference, title: str, rows: Sequence[ChangeRow]) -> RenderableType | None:
    return _table(title, rows, found.base.step_us or 0)


def _table(title: str, rows: Sequence[ChangeRow], whole_us: float) -> RenderableType | None:
    shown = [row for row in rows if abs(row.change_us) > SMALLEST_CHANGE * whole_us]
    cells = [
        [
            change_name(row),
            duration(row.base_us),
            duration(row.new_us),
            f"{'+' if row.change_us > 0 else ''}{duration(row.change_us)}",
        ]
        for row in shown[:_MOST_ROWS]
    ]
    return table([title, "base", "new", "change"], cells) if cells else None
