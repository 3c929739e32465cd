"""What `tune` found: the gain, the changes to make, and then each trial."""

import linecache
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from stepscope.comparison.tuning import EditRow, TrialRow, Tuning
from stepscope.render.terminal.console import Cell, Paragraphs, labelled, plain, table, together
from stepscope.text import NOT_MEASURED, counted, duration, size

_NAME_WIDTH = 17
_STYLES = {"faster": "green", "slower": "red", "failed": "red"}


def render_tuning(tuning: Tuning) -> RenderableType:
    rows = [*tuning.trials, *filter(None, [tuning.together])]
    tried = [row for row in rows if row.verdict != "skipped"]
    reasons = sorted((row for row in rows if row.reason), key=lambda row: row.verdict == "skipped")
    return Paragraphs(
        [
            _headline(tuning, tried),
            together(labelled(plain(edit.trial, "bold"), _edit(edit), _NAME_WIDTH) for edit in tuning.edits),
            _trials(tuning, tried) if tried else None,
            together(_reason(tuning, row) for row in reasons),
            labelled("Warnings", tuning.warnings) if tuning.warnings else None,
        ]
    )


def _headline(tuning: Tuning, tried: list[TrialRow]) -> RenderableType:
    if tuning.step_us is None:
        return plain("Nothing was measured.", "bold")
    original = f"The original's {tuning.stage} step takes {duration(tuning.step_us)}, in {size(tuning.peak_bytes)}."
    if tuning.change is None:
        return Group(plain(f"No gain was shown in {counted(len(tried), 'trial')}.", "bold"), plain(original))
    gain = plain(f"{-tuning.change:.0%} off each step", "bold green")
    changes = counted(len(tuning.best), "change")
    how = f" ({tuning.change_low:+.1%} to {tuning.change_high:+.1%}), measured with {changes}."
    return Group(Text.assemble(gain, how), plain(original))


def _edit(edit: EditRow) -> list[Text]:
    if edit.file is None:
        return [plain("anywhere before training", "cyan"), plain(edit.code)]
    file = Path(edit.file)
    near = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
    now = plain(f"  {linecache.getline(edit.file, edit.line or 0).strip()}", "dim")
    return [plain(f"{near}:{edit.line}", "cyan") + now, plain(edit.code)]


def _trials(tuning: Tuning, rows: list[TrialRow]) -> RenderableType:
    cells: list[list[Cell]] = [
        [
            _name(tuning, row),
            plain(row.verdict, _STYLES.get(row.verdict, "")),
            NOT_MEASURED if row.change is None else f"{row.change:+.0%} ± {50 * _width(row):.0f}",
            plain(row.numerics or NOT_MEASURED, "red" if row.numerics == "different" else ""),
            size(row.peak_bytes),
            duration(row.setup_us),
            NOT_MEASURED if row.payback_steps is None else counted(row.payback_steps, "step"),
        ]
        for row in rows
    ]
    return table(["Trials", "verdict", "step", "results", "memory", "set-up", "repaid in"], cells)


def _width(row: TrialRow) -> float:
    return (row.change_high or 0) - (row.change_low or 0)


def _reason(tuning: Tuning, row: TrialRow) -> RenderableType:
    style = "dim" if row.verdict == "skipped" else ""
    text = "Not tried. " * (row.verdict == "skipped") + (row.reason or "")
    return labelled(plain(_name(tuning, row), style), [plain(text, style)], _NAME_WIDTH)


def _name(tuning: Tuning, row: TrialRow) -> str:
    return "all winners" if row is tuning.together else row.name
