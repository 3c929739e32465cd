"""The result of `diff`, `race` or `tune`."""

from collections.abc import Sequence

from msgspec import Struct

from stepscope.comparison.difference import ChangeRow, Difference, LayerChangeRow
from stepscope.comparison.tuning import EditRow, TrialRow, Tuning
from stepscope.format.step_log import PHASES
from stepscope.render.page.sheets.scene import Part, parts
from stepscope.render.words.headline import part_name
from stepscope.render.words.phrase import Phrase
from stepscope.render.words.tuning import all_trials, change_of, gain, place_of_edit
from stepscope.render.words.verdict import change_name, changed_layers, other_verdicts, remarks, side_sentence, verdict
from stepscope.render.words.view import share


class Change(Struct):
    name: str
    model: str | None
    base_us: float | None
    new_us: float | None
    change_us: float
    own_change_us: float | None
    relative: float | None


class SideBar(Struct):
    name: str
    sentence: str
    phases: list[Part]  # Shares are of the longer side's step.


class ChangeSheet(Struct):
    verdict: Phrase
    stage: str | None
    interval: tuple[float | None, float | None, float | None]  # The change, its least and its most.
    limit: float
    sides: list[SideBar]
    remarks: list[str]
    warnings: list[str]
    changed_layers: list[Change]
    tables: dict[str, list[Change]]  # By title. All are for a step of the stage.
    job: list[Change]
    other_stages: list[str]


class Edit(Struct):
    row: EditRow
    place: str


class Trial(Struct):
    row: TrialRow
    change: str
    is_best: bool


class TuningSheet(Struct):
    gain: list[Phrase]
    edits: list[Edit]
    trials: list[Trial]
    warnings: list[str]


def change_sheet(found: Difference) -> ChangeSheet:
    by_phase = {row.name: row for row in found.phases}
    whole_us = max(sum(getattr(row, field) or 0 for row in found.phases) for field in ("base_us", "new_us"))
    sides = [
        SideBar(
            name,
            side_sentence(found, side),
            parts(
                whole_us, *((phase, phase, getattr(by_phase[phase], field)) for phase in PHASES if phase in by_phase)
            ),
        )
        for name, side, field in (("Base", found.base, "base_us"), ("New", found.new, "new_us"))
    ]
    tables: dict[str, Sequence[ChangeRow]] = {
        "Phases": found.phases,
        "Lines": found.lines,
        "Kernels": found.kernels,
        "Operators": found.operators,
        "All layers": found.layers,
    }
    return ChangeSheet(
        verdict=verdict(found),
        stage=found.stage,
        interval=(found.change, found.change_low, found.change_high),
        limit=found.limit,
        sides=sides,
        remarks=remarks(found),
        warnings=found.warnings,
        changed_layers=[_change(row, change_name(row)) for row in changed_layers(found)],
        tables={title: [_change(row, change_name(row)) for row in rows] for title, rows in tables.items() if rows},
        job=[_change(row, part_name(row.name or "", row.stage)) for row in found.parts],
        other_stages=other_verdicts(found),
    )


def _change(row: ChangeRow, name: str) -> Change:
    model, own_us = (row.model, row.own_change_us) if isinstance(row, LayerChangeRow) else (None, None)
    return Change(name, model, row.base_us, row.new_us, row.change_us, own_us, share(row.change_us, row.base_us))


def tuning_sheet(tuning: Tuning) -> TuningSheet:
    """It holds none of the program's source, whose strings may be secret."""
    return TuningSheet(
        gain=gain(tuning),
        edits=[Edit(edit, place_of_edit(edit)) for edit in tuning.edits],
        trials=[Trial(row, change_of(row), row.name in tuning.best) for row in all_trials(tuning)],
        warnings=tuning.warnings,
    )
