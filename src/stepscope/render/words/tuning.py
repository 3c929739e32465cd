"""What `tune` found."""

from pathlib import Path

from msgspec.structs import replace

from stepscope.comparison.tuning import EditRow, TrialRow, Tuning
from stepscope.render.words.phrase import Phrase
from stepscope.text import NOT_MEASURED, counted, duration, near, size


def all_trials(tuning: Tuning) -> list[TrialRow]:
    together = [replace(tuning.together, name="all winners")] if tuning.together else []
    return [*tuning.trials, *together]


def gain(tuning: Tuning) -> list[Phrase]:
    if tuning.step_us is None:
        return [[("Nothing was measured.", "strong")]]
    original = f"The original's {tuning.stage} step takes {duration(tuning.step_us)}, in {size(tuning.peak_bytes)}."
    if tuning.change is None:
        tried = sum(row.verdict != "skipped" for row in all_trials(tuning))
        return [[(f"No gain was shown in {counted(tried, 'trial')}.", "strong")], [(original, "")]]
    changes = counted(len(tuning.best), "change")
    how = f" ({tuning.change_low:+.1%} to {tuning.change_high:+.1%}), measured with {changes}."
    return [[(f"{-tuning.change:.0%} off each step", "good"), (how, "")], [(original, "")]]


def place_of_edit(edit: EditRow) -> str:
    return "anywhere before training" if edit.file is None else f"{near(Path(edit.file))}:{edit.line}"


def change_of(row: TrialRow) -> str:
    if row.change is None:
        return NOT_MEASURED
    return f"{row.change:+.0%} ± {50 * ((row.change_high or 0) - (row.change_low or 0)):.0f}"
