"""One rank's step, split into its own work and the time that it only waits for a collective."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from stepscope.analysis.host import training_threads
from stepscope.analysis.intervals import Intervals, covered, length_within, subtraction, union, without_overlap
from stepscope.analysis.recording import Recording
from stepscope.format.step_log import BACKWARD, FORWARD, OPTIMIZER, OTHER, PHASES, STEADY, WARMUP
from stepscope.link.nesting import covering
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.read.trace import NONE, Indices, Kind, Times
from stepscope.tables.steps import Floats

_PYTHON_GAP_NS = 200_000  # A shorter gap between two operators is Python at work, not a wait.
_SAMPLED_STEPS = 256


@dataclass(frozen=True)
class Traced:
    """A stage's traced steps. The tables have a row for each step and a column for each phase."""

    step: NDArray[np.int64]
    phases_us: Floats
    blocked_us: Floats
    gradient_rounds: float  # How many backward passes of an update exchange gradients.


@dataclass(frozen=True)
class Pace:
    """What other ranks need to know of a rank's stage. Its size does not grow with the run."""

    baseline_steps: int
    settled_steps: int  # All that came after warm-up.
    phases_us: Floats  # Means of the baseline steps.
    samples: float | None
    batch_elements: int | None  # Of the first batch.
    sampled_step: NDArray[np.int64]
    sampled_phases_us: NDArray[np.float32]
    traced: Traced | None


def paces(recording: Recording) -> dict[str, Pace]:
    """For each stage that got past its warm-up."""
    steps, found = recording.steps, {}
    for stage in steps.stage_names:
        rows = np.flatnonzero(steps.baseline(stage) & (steps.kind != WARMUP))
        if not len(rows):
            continue
        # By a hash of the step's number, so that every rank keeps the same ones and no period is favoured.
        sampled = rows[np.argsort(steps.step[rows] * 2654435761 % 2**32)[:_SAMPLED_STEPS]]
        samples = float(steps.samples[rows].mean())
        found[stage] = Pace(
            baseline_steps=len(rows),
            settled_steps=int(steps.settled(stage).sum()),
            phases_us=np.nan_to_num(steps.phases_us[rows]).mean(axis=0),
            samples=None if np.isnan(samples) else samples,
            batch_elements=_elements(recording.about.get("stage_facts", {}).get(stage, {}).get("batch_shape")),
            sampled_step=steps.step[sampled],
            sampled_phases_us=np.nan_to_num(steps.phases_us[sampled]).astype(np.float32),
            traced=_traced(recording, stage),
        )
    return found


def _elements(batch_shape: str | None) -> int | None:
    sizes = (batch_shape or "").partition("[")[2].rstrip("]").split(", ")
    return prod(map(int, sizes)) if all(map(str.isdecimal, sizes)) else None


def _traced(recording: Recording, stage: str) -> Traced | None:
    windows = recording.windows_of(stage)
    blocked_us = {
        step.number: by_phase
        for window in windows
        for step, by_phase in zip(window.steps, _blocked_us(window), strict=True)
        if not step.is_stub
    }
    steps = recording.steps
    traced = steps.in_stage(stage) & np.isin(steps.step, list(blocked_us))
    steady = traced & (steps.kind == STEADY)
    # Ranks start their profilers at different moments, and the first step of a window waits for that.
    rows = np.flatnonzero(steady if steady.any() else traced)
    if not len(rows):
        return None
    numbers, last = np.unique(steps.step[rows][::-1], return_index=True)
    return Traced(
        step=numbers,
        phases_us=np.nan_to_num(steps.phases_us[rows[::-1][last]]),
        blocked_us=np.array([blocked_us[number] for number in numbers.tolist()]),
        gradient_rounds=float(np.median([count for window in windows for count in _gradient_rounds(window)] or [1])),
    )


def _blocked_us(window: Window) -> Floats:
    """By step and phase. A kernel counts where it was launched, and a wait on the host where it happened."""
    trace, total = window.trace, np.zeros((len(window.steps) + 1, len(PHASES)))
    kernels = np.flatnonzero(window.has(Role.COLLECTIVE_KERNEL))
    if len(kernels):
        start, end = without_overlap(trace.start[kernels], trace.end[kernels])
        lengths = length_within(subtraction(covered(trace, kernels), _computing_on_device(window)), start, end)
        np.add.at(total, (window.step[kernels], _or_other(window.phase[kernels])), lengths)
    lengths = length_within(_blocked_on_host(window), window.phase_start, window.phase_end)
    np.add.at(total, (window.steps_at(window.phase_start), _or_other(window.phase_of_stretch)), lengths)
    return total[:-1] / 1000


def _or_other(phases: NDArray[np.int8]) -> NDArray[np.int8]:
    return np.where(phases == NONE, np.int8(OTHER), phases)


def _computing_on_device(window: Window) -> Intervals:
    return covered(window.trace, (window.trace.kind == Kind.KERNEL) & ~window.has(Role.COLLECTIVE_KERNEL))


def _blocked_on_host(window: Window) -> Intervals:
    trace, communicating = window.trace, covered(window.trace, window.has(Role.COLLECTIVE_ON_HOST))
    if not len(communicating.start):
        return communicating
    operators = window.is_operator & np.isin(trace.thread, training_threads(window))
    # An autograd node or a compiled region may wait inside, so only the innermost operators prove work.
    encloses = np.zeros(len(trace) + 1, dtype=np.bool_)
    encloses[window.parent] = True
    works = operators & ~window.has(Role.COLLECTIVE_OPERATOR) & (~encloses[:-1] | window.has(Role.TENSOR_OPERATOR))
    padded = union(trace.start[works], trace.end[works] + _PYTHON_GAP_NS)
    idle = subtraction(communicating, Intervals(padded.start, padded.end - _PYTHON_GAP_NS))
    return subtraction(idle, _computing_on_device(window))


def _gradient_rounds(window: Window) -> list[int]:
    """For each step with one update: how many of its micro-batches issue an all-reduce in backward."""
    trace, phases = window.trace, window.phase_of_stretch
    step, micro_batch = window.steps_at(window.phase_start), np.cumsum(phases == FORWARD)
    issuing = covering(window.phase_start, window.phase_end, trace.start[window.has(Role.ALL_REDUCE_OPERATOR)])
    issuing = issuing[issuing != NONE]

    def micro_batches_with(stretches: Times | Indices) -> Times:
        first = np.unique(micro_batch[stretches], return_index=True)[1]
        return np.bincount(step[stretches[first]], minlength=len(window.steps))

    rounds = micro_batches_with(issuing[phases[issuing] == BACKWARD])
    return list(rounds[micro_batches_with(np.flatnonzero(phases == OPTIMIZER)) == 1].tolist())
