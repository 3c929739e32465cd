"""A race as a difference: its verdict and phases from the timed steps, its lines and layers from its recordings."""

from collections import defaultdict
from contextlib import suppress
from statistics import fmean, median

from stepscope.comparison.changes import layer_changes, line_changes, named_changes
from stepscope.comparison.compare import Run, unlike, verdict_of
from stepscope.comparison.difference import ChangeRow, Difference, RaceFacts, Side, StageChangeRow
from stepscope.errors import StepscopeError
from stepscope.format.samples import MAIN
from stepscope.format.step_log import BACKWARD, FORWARD, PHASES
from stepscope.pipeline.job import analyse
from stepscope.tables.catalog import Tables
from stepscope.trials.race import Race

_MOST_READ = 8  # Pairs.


def explained(race: Race, limit: float, total_us: float) -> Difference:
    programs, interval = race.track.programs, race.interval
    stage, verdict = programs[0].stage, verdict_of(interval, limit)
    phases_us = [mean_phases_us(race, side) for side in (0, 1)]
    runs = [_runs(race, side, phases_us[side]) for side in (0, 1)]
    sides = [[run.tables for run in side] for side in runs]
    base, new = (
        Side([programs[side].label], sum(len(heat.laps(side)) for heat in race.heats), sum(phases_us[side]))
        for side in (0, 1)
    )
    phases = [
        ChangeRow(stage, name, before or None, after or None, after - before)
        for name, before, after in zip(PHASES, *phases_us, strict=True)
        if before or after
    ]
    return Difference(
        verdict=verdict,
        stage=stage,
        change=interval.change,
        change_low=interval.low,
        change_high=interval.high,
        limit=limit,
        per_sample=race.per_sample,
        base=base,
        new=new,
        warnings=[*filter(None, [apart(race)]), *unlike(*runs)],
        stages=[StageChangeRow(stage, verdict, *interval)],
        parts=[],
        phases=sorted(phases, key=lambda row: -abs(row.change_us)),
        lines=line_changes(sides, stage),
        layers=layer_changes(sides, stage),
        operators=[],  # One window cannot tell their change from its own noise.
        kernels=named_changes(sides, stage, "kernels"),
        race=RaceFacts(len(race.heats), total_us, race.why_apart is None),
    )


def apart(race: Race) -> str | None:
    return race.why_apart and f"Whole short runs alternated, which is less exact than turns: {race.why_apart}."


def mean_phases_us(race: Race, side: int) -> list[float]:
    heats = [heat.laps(side) for heat in race.heats]
    return [fmean(fmean(lap["phases_us"][phase] for lap in laps) for laps in heats) for phase in range(len(PHASES))]


def _runs(race: Race, side: int, phases_us: list[float]) -> list[Run]:
    runs, program = [], race.track.programs[side]
    for heat in race.heats[:_MOST_READ]:
        with suppress(StepscopeError):
            job = analyse(str(heat.run_folders[side]))
            _fit_lines(job.tables, program.stage, phases_us)
            _fit_layers(job.tables, program.stage, phases_us)
            runs.append(Run(program.label, job.tables, job.steps(job.ranks[0])))
    return runs


def _fit_lines(tables: Tables, stage: str, phases_us: list[float]) -> None:
    """Samples only share out the timed phases. A recording also holds steps that were not timed."""
    lines = [row for row in tables.lines if (row.process, row.stage) == (MAIN, stage) and row.file]
    for summary in (row for row in tables.stages if row.stage == stage):
        for phase, timed_us in zip(PHASES, phases_us, strict=True):
            own = [row for row in lines if (row.rank, row.phase) == (summary.rank, phase)]
            sampled_us = sum(row.total_us for row in own) or 1
            for row in own:
                row.total_us *= timed_us * summary.steps / sampled_us


def _fit_layers(tables: Tables, stage: str, phases_us: list[float]) -> None:
    """A window's few steps only share out the timed passes too, by medians, so that one hiccup is no change."""
    steps = defaultdict(list)
    for each in tables.layer_steps:
        steps[each.rank, each.stage, each.model, each.name].append(each)
    for summary in (row for row in tables.stages if row.stage == stage):
        rows = [row for row in tables.layers if (row.rank, row.stage) == (summary.rank, stage)]
        for phase in (FORWARD, BACKWARD):
            column = f"{PHASES[phase]}_us"
            for row in rows:
                own = steps[row.rank, stage, row.model, row.name]
                if len(own) == summary.traced_steps and getattr(row, column) is not None:
                    setattr(row, column, median(getattr(each, column) or 0 for each in own))
            traced_us = sum(getattr(row, column) or 0 for row in rows if not row.name)
            for row in rows if traced_us and not any(each.device_us for each in rows) else ():
                setattr(row, column, getattr(row, column) and getattr(row, column) * phases_us[phase] / traced_us)
