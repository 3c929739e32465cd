"""A phase that takes longer with each step, as when a graph is kept or a tensor is joined to all earlier ones."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.lines.samples import Sampled, total_us
from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import in_phase
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.format.notes import Frame
from stepscope.format.step_log import BACKWARD, FORWARD, OTHER, PHASES
from stepscope.read.trace import Times
from stepscope.tables.steps import Floats

_SLICES, _MOST_FALLS, _FEWEST_STEPS = 8, 2, 24
_EARLIEST = 3  # Steps, at least, that show what a phase takes before it has grown.
_GROWN = 1.5  # From the first slice to the last.
_SMALLEST_SHARE = 0.1  # Of the step.

GROWTH = Cause(
    "step-growth",
    "Steps get slower as {span} goes on",
    (
        "The phase {phase} grows from {first:time} to {last:time} over {steps:n step}.",
        "That has cost {so_far:time}, and a run twice as long would lose {doubled:time}.",
    ),
    is_on_device=True,
)
DETACH = Remedy(
    "Each backward pass walks through the graphs of earlier steps. Cut what is carried over from one step to the "
    "next, as in `hidden = hidden.detach()`, and leave out retain_graph.",
    assumptions.STOPPED_GROWTH,
)
APPEND = Remedy(
    "This works on all that earlier steps have gathered. Append to a list or a file, and join once at the end, as in "
    "`torch.cat(parts)`. Or keep a running total.",
    assumptions.STOPPED_GROWTH,
)


def growth(stage: Stage) -> Iterator[Finding]:
    steps = stage.steps
    rows = np.flatnonzero(stage.baseline)
    if len(rows) < _FEWEST_STEPS or not steps.counters:
        return
    epoch_start = np.maximum.accumulate(np.where(steps.starts_epoch & steps.in_stage(stage.name), steps.step, 0))
    times_us = np.nan_to_num(steps.phases_us[rows])
    for phase, name in enumerate(PHASES):
        for in_epoch, age in ((False, steps.step[rows]), (True, (steps.step - epoch_start)[rows])):
            if (found := _grown_us(times_us, age, phase, in_epoch)) and found[0] >= _SMALLEST_SHARE * stage.step_us:
                cost_us, first_us, last_us = found
                frame, line_us = _line(stage, phase, in_epoch)
                if phase == OTHER:  # All of such a line goes with its growth, and the model's own work does not.
                    cost_us = max(cost_us, min(line_us, 2 * cost_us))
                figures = {"phase": name, "first": first_us, "last": last_us, "steps": np.ptp(age) + 1}
                so_far_us = cost_us * stage.settled_steps
                figures |= {"so_far": so_far_us, "doubled": so_far_us * (2 if in_epoch else 4)}
                figures["span"] = "each epoch" if in_epoch else "the run"
                remedy = DETACH if phase == BACKWARD else APPEND
                yield Finding(GROWTH, remedy, in_phase(phase), cost_us, figures, frame=frame, subject=name)
                break


def _grown_us(times_us: Floats, age: Times, phase: int, in_epoch: bool) -> tuple[float, float, float] | None:
    """The mean of what a phase has gained, and its time in the first slice and the last."""
    if np.ptp(age) < _SLICES:
        return None
    slices = np.array_split(np.argsort(age, kind="stable"), _SLICES)
    medians = np.array([np.median(times_us[each], axis=0) for each in slices])
    # A machine that gets busier slows every phase. Batches in order of length slow forward as they do backward.
    ratios = np.maximum(medians / np.maximum(medians[0], 1), 1)
    others = [each for each in range(len(PHASES)) if each != phase and medians[0, each] > 0]
    drift = ratios[:, FORWARD] if in_epoch else np.median(ratios[:, others], axis=1) if others else 1
    own = medians[:, phase] / drift
    # A change of level rises only once.
    thirds = np.array([np.median(each) for each in np.array_split(own, 3)])
    rises = np.diff(thirds)
    if own[-1] < _GROWN * own[0] or (np.diff(own) <= 0).sum() > _MOST_FALLS or rises.min() <= rises.max() / _SLICES:
        return None
    start_us = np.median(times_us[slices[0][: max(len(slices[0]) // _SLICES, _EARLIEST)], phase])
    return float(times_us[:, phase].mean() - min(start_us, own[0])), medians[0, phase], medians[-1, phase]


def _line(stage: Stage, phase: int, in_epoch: bool) -> tuple[Frame | None, float]:
    """The one that took most in the run's second half, beyond what it took in the first, with its whole time."""
    rows, middle = stage.sampled(phase), stage.steps.step[stage.baseline].max() / 2

    def signed(row: Sampled) -> Sampled:
        is_early = not in_epoch and row.steps is not None and (row.steps.start + row.steps.stop) / 2 < middle
        return row.scaled(-1) if is_early else row

    frame = stage.samples.dearest(map(signed, rows))
    return frame, total_us(row for row in rows if frame in stage.samples.path(row.stack))
