"""What `tune` found: the gain, the changes to make, and then each trial."""

import linecache

from rich.console import Group, RenderableType
from rich.text import Text

from stepscope.comparison.tuning import EditRow, TrialRow, Tuning
from stepscope.render.terminal.console import Cell, Paragraphs, labelled, plain, spoken, table, together
from stepscope.render.words.tuning import all_trials, change_of, gain, place_of_edit
from stepscope.text import NOT_MEASURED, counted, duration, size

_NAME_WIDTH = 17
_STYLES = {"faster": "green", "slower": "red", "failed": "red"}


def render_tuning(tuning: Tuning) -> RenderableType:
    rows = all_trials(tuning)
    tried = [row for row in rows if row.verdict != "skipped"]
    reasons = sorted((row for row in rows if row.reason), key=lambda row: row.verdict == "skipped")
    return Paragraphs(
        [
            Group(*map(spoken, gain(tuning))),
            together(labelled(plain(edit.trial, "bold"), _edit(edit), _NAME_WIDTH) for edit in tuning.edits),
            _trials(tried) if tried else None,
            together(_reason(row) for row in reasons),
            labelled("Warnings", tuning.warnings) if tuning.warnings else None,
        ]
    )


def _edit(edit: EditRow) -> list[Text]:
    now = linecache.getline(edit.file or "", edit.line or 0).strip()
    return [plain(place_of_edit(edit), "cyan") + plain(f"  {now}", "dim"), plain(edit.code)]


def _trials(rows: list[TrialRow]) -> RenderableType:
    cells: list[list[Cell]] = [
        [
            row.name,
            plain(row.verdict, _STYLES.get(row.verdict, "")),
            change_of(row),
            plain(row.numerics or NOT_MEASURED, "red" if row.numerics == "different" else ""),
            size(row.peak_bytes),
            duration(row.setup_us),
            NOT_MEASURED if row.payback_steps is None else counted(row.payback_steps, "step"),
        ]
        for row in rows
    ]
    return table(["Trials", "verdict", "step", "results", "memory", "set-up", "repaid in"], cells)


def _reason(row: TrialRow) -> RenderableType:
    style = "dim" if row.verdict == "skipped" else ""
    text = "Not tried. " * (row.verdict == "skipped") + (row.reason or "")
    return labelled(plain(row.name, style), [plain(text, style)], _NAME_WIDTH)
