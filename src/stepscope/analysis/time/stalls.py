"""Steps far slower than their neighbours, and where the training thread was meanwhile."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stepscope.analysis.recording import Recording
from stepscope.format.notes import FIRST_STEP_PATIENCE_US, STALL_FACTOR, STALL_MARGIN_US, Frame, StallNote, line_of
from stepscope.format.step_log import DATA, DISTURBED, PHASES, WARMUP
from stepscope.tables.stalls import StallRow
from stepscope.tables.steps import Floats, Mask, Steps

_NEIGHBOURS = 16  # Steps in a block, whose median stands for them.
_FEWEST_STEPS = 3

Rows = NDArray[np.intp]


def stall_rows(recording: Recording) -> list[StallRow]:
    """The steps that never ended, then the others in order."""
    steps = recording.steps
    samples: dict[tuple[str, int], list[StallNote]] = defaultdict(list)
    for note in recording.notes:
        if note["note"] == "stall":
            samples[note["stage"], note["step"]].append(note)

    found = [] if recording.is_damaged else _hangs(recording, samples)
    duration = steps.duration_us
    for stage in steps.stage_names:
        own = np.flatnonzero(steps.in_stage(stage))
        usual = _usual_us(steps, own, duration[own])
        overdue = _overdue_us(usual)
        if (duration[own] > overdue).any():
            overdue += _ordinary_epoch_costs(steps, own, duration[own] - usual)
        stalled = (duration[own] > overdue) & _is_judged(recording, own)
        rows = own[stalled]
        for row, usual_us, phase in zip(rows, usual[stalled], _slowest_phases(steps, own, rows), strict=True):
            step = int(steps.step[row])
            frame = _where(samples.get((stage, step), []), phase)
            stall = StallRow(recording.rank, stage, step, float(duration[row]), float(usual_us), phase, None, True)
            found.append(_at(stall, frame))
    return found


def _at(row: StallRow, frame: Frame | None) -> StallRow:
    return replace(row, where=str(frame), file=frame.file, line=frame.line) if frame else row


def _overdue_us(usual_us: Floats) -> Floats:
    return np.maximum(usual_us * STALL_FACTOR, usual_us + STALL_MARGIN_US)


def _usual_us(steps: Steps, own: Rows, duration: Floats) -> Floats:
    """What each of a stage's steps should have taken. NaN where too few steps are there to tell."""
    usual = np.full(len(own), np.nan)
    settled = steps.kind[own] != WARMUP
    if settled.sum() < _FEWEST_STEPS:
        return usual
    usual[settled] = _level_around(duration[settled])
    # A step in the middle of the run can count as warm-up too, as when it compiles.
    usual[~settled] = np.interp(np.flatnonzero(~settled), np.flatnonzero(settled), usual[settled])
    traced = settled & steps.traced[own]
    if traced.any():
        usual[traced] = np.maximum(usual[traced], _level_around(duration[traced]))
    return usual


def _level_around(duration: Floats) -> Floats:
    """The highest median among each step's block and the two beside it, so that a lasting change is no stall."""
    whole = len(duration) // _NEIGHBOURS * _NEIGHBOURS
    medians = _lower_median(duration[:whole].reshape(-1, _NEIGHBOURS))
    if whole < len(duration):
        medians = np.append(medians, _lower_median(duration[-_NEIGHBOURS:]))
    padded = np.pad(medians, 1, mode="edge")
    return np.repeat(np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]]), _NEIGHBOURS)[: len(duration)]


def _lower_median(values: Floats) -> Floats:
    return np.sort(values, axis=-1)[..., (values.shape[-1] - 1) // 2]


def _ordinary_epoch_costs(steps: Steps, own: Rows, excess: Floats) -> Floats:
    """The extra time allowed to the steps at an epoch's two ends: twice what such steps mostly take."""
    data = np.nan_to_num(steps.phases_us[own, DATA])
    data_excess = data - np.median(data)
    starts = steps.starts_epoch[own]
    ends = np.append(starts[1:], True)
    # Only its wait for data says what a warm-up step spent on the epoch. At an end, that wait stops the workers.
    start_excess = np.where(steps.kind[own] == WARMUP, data_excess, excess)
    allowed = np.zeros(len(own))
    for boundary, cost in ((starts, start_excess), (ends, data_excess)):
        if boundary.sum() > 1:
            allowed[boundary] += 2 * max(0.0, float(_lower_median(cost[boundary])))
    return allowed


def _is_judged(recording: Recording, own: Rows) -> Mask:
    """Neither the first warm-up, nor a step that may have waited for a profiler, on a device or another rank."""
    steps, about = recording.steps, recording.about
    kind = steps.kind[own]
    judged = np.logical_or.accumulate(kind != WARMUP)
    if about.get("world_size", 1) > 1 or about.get("devices") or not about:
        return np.asarray(judged & (kind != DISTURBED))
    return np.asarray(judged & ~((kind == DISTURBED) & steps.traced[own]))


def _slowest_phases(steps: Steps, own: Rows, rows: Rows) -> list[str]:
    """The phase of each row that is furthest above its usual length."""
    if not len(rows):
        return []
    some = own[:: max(1, len(own) // 10_000)]
    usual = np.median(np.nan_to_num(steps.phases_us[some]), axis=0)
    return [PHASES[phase] for phase in (np.nan_to_num(steps.phases_us[rows]) - usual).argmax(axis=1)]


def _where(samples: list[StallNote], phase: str) -> Frame | None:
    """The line that held the thread for longest. Each sample stands for the time since the one before."""
    held_us: dict[tuple[bool, Frame | None], float] = defaultdict(float)
    before_us = (samples[0]["usual_us"] or 0.0) if samples else 0.0
    for note in samples:
        held_us[note["phase"] == phase, line_of(note["stack"])] += note["elapsed_us"] - before_us
        before_us = note["elapsed_us"]
    # A device's stall reaches the host in a later phase, so a sample in another phase is the second choice.
    return max(held_us, key=lambda key: (key[0], held_us[key]))[1] if held_us else None


def _hangs(recording: Recording, samples: dict[tuple[str, int], list[StallNote]]) -> list[StallRow]:
    """Overdue steps that the log lacks: the job is still in them, or died there."""
    steps = recording.steps
    logged = {stage: steps.step[steps.in_stage(stage)].max(initial=-1) for stage in steps.stage_names}
    found = []
    for (stage, step), notes in samples.items():
        last = notes[-1]
        elapsed_us, usual_us = last["elapsed_us"], last["usual_us"]
        overdue_us = FIRST_STEP_PATIENCE_US if usual_us is None else _overdue_us(np.array(usual_us))
        # In a job that finished, such a step turned out to be none.
        if step > logged.get(stage, -1) and elapsed_us > overdue_us and recording.about.get("ended") != "finished":
            stall = StallRow(recording.rank, stage, step, elapsed_us, usual_us, last["phase"], None, False)
            found.append(_at(stall, line_of(last["stack"])))
    return found
