"""Each stage in one row: how long a step takes, and what bounds it."""

import numpy as np

from stepscope.analysis.recording import Recording
from stepscope.analysis.time.bound import bound_of, mean_bubble_us
from stepscope.format.step_log import STEADY
from stepscope.tables.time import StageRow


def stage_rows(recording: Recording) -> list[StageRow]:
    steps = recording.steps
    return [_row(recording, stage) for stage in steps.stage_names if steps.in_stage(stage).any()]


def _row(recording: Recording, stage: str) -> StageRow:
    steps, windows = recording.steps, recording.windows_of(stage)
    own, baseline = steps.in_stage(stage), steps.baseline(stage)
    durations = steps.duration_us
    mean = float(durations[baseline].mean())
    p10, median, p90 = np.percentile(durations[baseline], (10, 50, 90)).tolist()
    phases = [None if np.isnan(us) else us for us in steps.phases_us[baseline].mean(axis=0).tolist()]
    data, forward, backward, optimizer, other = phases
    tokens_per_second = steps.per_second(steps.counter("tokens"), baseline)
    tokens = recording.about.get("stage_facts", {}).get(stage, {}).get("tokens")
    traced = own & steps.traced & (steps.kind == STEADY)
    whole = own & np.isin(steps.step, [step.number for one in windows for step in one.steps if not step.is_stub])
    can_compare = traced.any() and median > 0 and not (baseline & (steps.traced | (steps.kind != STEADY))).any()
    return StageRow(
        rank=recording.rank,
        stage=stage,
        steps=int(own.sum()),
        baseline_steps=int(baseline.sum()),
        traced_steps=sum(step.is_warmup or not step.is_stub for window in windows for step in window.steps),
        mean_us=mean,
        median_us=median,
        p10_us=p10,
        p90_us=p90,
        data_us=data,
        forward_us=forward,
        backward_us=backward,
        optimizer_us=optimizer,
        other_us=other,
        samples_per_second=steps.per_second(steps.samples, baseline),
        tracing_slowdown=float(np.median(durations[traced])) / median if can_compare else None,
        bound_by=bound_of(recording, stage).by,
        total_us=float(durations[own].sum()),
        traced_us=float(durations[whole].mean()) if whole.any() else None,
        tokens_per_second=tokens_per_second,
        tokens_counted=tokens["counted"] if tokens and tokens_per_second else None,
        bubble_us=mean_bubble_us(steps, stage),
    )
