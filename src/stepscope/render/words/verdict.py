"""What changed between two runs, and which rows account for it."""

from pathlib import PurePath

from stepscope.comparison.difference import ChangeRow, Difference, LayerChangeRow, LineChangeRow, Side, StageChangeRow
from stepscope.link.names import short_name
from stepscope.render.words.phrase import Phrase, Tone
from stepscope.text import counted, duration

SMALLEST_CHANGE = 0.01  # Of the step.


def verdict(found: Difference) -> Phrase:
    if found.change is None:
        return [("Unclear: there are too few steady steps to compare.", "strong")]
    said: tuple[str, Tone] = f"{abs(found.change):.0%} {found.verdict}", "bad" if found.change > 0 else "good"
    if found.verdict in ("same", "unclear"):
        said = f"The same, to within {100 * found.limit:g}%" if found.verdict == "same" else "Unclear", "strong"
    return [said, (f"{_interval(found)}, for each {found.stage} {'sample' if found.per_sample else 'step'}", "")]


def side_sentence(found: Difference, side: Side) -> str:
    runs = "" if found.race else f" in {side.runs[0] if len(side.runs) == 1 else counted(len(side.runs), 'run')}"
    return f"{duration(side.step_us)} over {counted(side.steps, 'step')}{runs}"


def remarks(found: Difference) -> list[str]:
    race, said = found.race, []
    if race:
        said.append(f"From {counted(race.pairs, 'pair')} of processes, in {duration(race.total_us)}.")
    if found.verdict == "unclear" and found.change is not None:
        advice = "Give it more --seconds." if race else "Race the two programs, with `stepscope race`."
        said.append(f"The noise hides any change of that size. {advice}")
    return said


def other_verdicts(found: Difference) -> list[str]:
    return [f"{row.stage}: {row.verdict}{_interval(row)}" for row in found.stages[1:]]


def changed_layers(found: Difference) -> list[LayerChangeRow]:
    """Those that changed themselves, and do not merely hold one that did."""
    step_us = found.base.step_us or 0
    passes_us = sum(abs(row.change_us) for row in found.phases if row.name in ("forward", "backward"))
    if found.race and passes_us < found.limit * step_us:
        return []  # The timed passes did not change, so a window shows only its own noise.
    smallest_us = SMALLEST_CHANGE * step_us
    return [row for row in found.layers if min(abs(row.own_change_us), abs(row.change_us)) > smallest_us]


def change_name(row: ChangeRow) -> str:
    if isinstance(row, LineChangeRow):  # A side that lacks it may only have had no sample there.
        return f"{PurePath(row.file).name}:{row.line} ({row.phase})  {row.name}"
    name = "(no layer)" if row.name is None else row.name or getattr(row, "model", None) or ""
    return short_name(name) + (" (added)" if row.base_us is None else " (removed)" if row.new_us is None else "")


def _interval(of: Difference | StageChangeRow) -> str:
    return "" if of.change is None else f" ({of.change_low:+.1%} to {of.change_high:+.1%})"
