"""Two sides, each of one or more runs, to their difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stepscope.comparison.changes import layer_changes, line_changes, named_changes, part_changes, phase_changes
from stepscope.comparison.difference import Difference, Side, StageChangeRow, Verdict
from stepscope.comparison.interval import Interval, change_interval
from stepscope.errors import UsageError
from stepscope.format.step_log import STEADY
from stepscope.tables.catalog import Tables
from stepscope.tables.steps import Floats, Steps
from stepscope.text import counted

FEWEST_STEPS = 5
SAME_WITHIN = 0.03
_SETTINGS = {"cpu": "CPU", "cores": "core count", "device": "device", "torch": "torch version"}
_SETTINGS |= {"python": "Python version", "batch_shape": "batch shape"}


@dataclass(frozen=True)
class Run:
    label: str
    tables: Tables
    steps: Steps  # Of its first rank, as ranks keep pace with each other.

    def step_times(self, stage: str | None) -> Floats:
        if stage is None or stage not in self.steps.stage_names:
            return np.empty(0)
        return np.asarray(self.steps.duration_us[self.steps.baseline(stage) & (self.steps.kind == STEADY)])

    def samples(self, stage: str | None) -> float:
        """For each step, over all ranks. 0 where that is not known."""
        rows = [row for row in self.tables.stages if row.stage == stage]
        counts = [row.samples_per_second * row.mean_us / 1e6 for row in rows if row.samples_per_second]
        return sum(counts) if len(counts) == len(rows) else 0


def difference(
    base: Sequence[Run], new: Sequence[Run], limit: float = SAME_WITHIN, stage: str | None = None
) -> Difference:
    """The verdict is about `stage`, or else about the stage that matters most on either side."""
    runs, warnings = [*base, *new], list(unlike(base, new))
    rows = [row for run in runs for row in run.tables.stages]
    names = list(
        dict.fromkeys(row.stage for row in sorted(rows, key=lambda row: (row.stage != "train", -row.total_us)))
    )
    if stage is not None and stage not in names:
        raise UsageError(f"There is no stage {stage!r}. The stages are: {', '.join(names) or 'none'}.")
    stage = stage or next(iter(names), None)
    stages = {name: _judged(base, new, name, limit) for name in sorted(names, key=lambda name: name != stage)}
    judged = stages[stage] if stage else StageChangeRow("", "unclear", None, None, None)
    if short := [run for run in runs if len(run.step_times(stage)) < FEWEST_STEPS]:
        found = counted(len(short[0].step_times(stage)), f"steady {stage + ' ' if stage else ''}step")
        warnings.append(f"{short[0].label} has {found}, and a verdict needs {FEWEST_STEPS}.")
    sides = [run.tables for run in base], [run.tables for run in new]
    return Difference(
        verdict=judged.verdict,
        stage=stage,
        change=judged.change,
        change_low=judged.change_low,
        change_high=judged.change_high,
        limit=limit,
        per_sample=all(run.samples(stage) for run in runs),
        base=_side(base, stage),
        new=_side(new, stage),
        warnings=warnings,
        stages=list(stages.values()),
        parts=part_changes(sides),
        phases=phase_changes(sides, stage),
        lines=line_changes(sides, stage),
        layers=layer_changes(sides, stage),
        operators=named_changes(sides, stage, "operators"),
        kernels=named_changes(sides, stage, "kernels"),
    )


def _judged(base: Sequence[Run], new: Sequence[Run], stage: str, limit: float) -> StageChangeRow:
    if any(len(run.step_times(stage)) < FEWEST_STEPS for run in (*base, *new)):
        return StageChangeRow(stage, "unclear", None, None, None)
    per_sample = all(run.samples(stage) for run in (*base, *new))
    costs = (
        [run.step_times(stage) / (run.samples(stage) if per_sample else 1) for run in side] for side in (base, new)
    )
    interval = change_interval(*costs)
    return StageChangeRow(stage, verdict_of(interval, limit), *interval)


def verdict_of(interval: Interval, limit: float) -> Verdict:
    if -limit <= interval.low and interval.high <= limit:
        return "same"
    return "slower" if interval.low > 0 else "faster" if interval.high < 0 else "unclear"


def _side(runs: Sequence[Run], stage: str | None) -> Side:
    times = [run.step_times(stage) for run in runs]
    means = [float(run.mean()) for run in times if len(run)]
    return Side([run.label for run in runs], sum(map(len, times)), sum(means) / len(means) if means else None)


def unlike(base: Sequence[Run], new: Sequence[Run]) -> Iterator[str]:
    def values(side: Sequence[Run], column: str) -> list[str]:
        return sorted({str(value) for run in side for row in run.tables.ranks if (value := getattr(row, column))})

    pairs = {words: (values(base, column), values(new, column)) for column, words in _SETTINGS.items()}
    pairs["number of ranks"] = _rank_counts(base), _rank_counts(new)
    for words, (before, after) in pairs.items():
        if before and after and before != after:
            yield f"The {words} differs: {', '.join(before)} in the base, {', '.join(after)} in the new."


def _rank_counts(side: Sequence[Run]) -> list[str]:
    return sorted({str(len(run.tables.ranks)) for run in side})
