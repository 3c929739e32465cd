"""Time before, between and after the steps, and evaluation that takes the place of training."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.lines.parts import job_rows
from stepscope.analysis.lines.samples import Samples, samples_of
from stepscope.analysis.recording import Recording
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Exhibit, Shown, on_line
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.rules.compile.recompiles import FIX_SHAPES
from stepscope.findings.rules.host.stops import SAVE_LESS
from stepscope.findings.spots import ABOUT_A_SPOT, Spot, spots, trunk_of
from stepscope.format.samples import BETWEEN_STEPS, MAIN, SHUTDOWN, STARTUP, STEPS
from stepscope.format.step_log import DATA
from stepscope.link.stacks import Activity

# Of the job. What is done once must take more to be worth a change, as a longer run would not repeat it.
_SMALLEST_SHARE = {BETWEEN_STEPS: 0.05, STARTUP: 0.15, SHUTDOWN: 0.15}
_MUCH_EVALUATION = 0.5  # Of the time in training steps.
_FEWEST_ROUNDS = 3
_MOST_SPOTS = 3
_NEEDED = (Activity.IMPORTS, Activity.MODEL_SET_UP, Activity.OTHER_RANKS, Activity.WORKERS)
_NEEDED_ONCE = (Activity.CHECKPOINTS, Activity.COMPILING)
_EVIDENCE = ("That is {cost:time} of the job's {job:time}.", *ABOUT_A_SPOT)

BEFORE = Cause("slow-startup", "A line holds up the first step", _EVIDENCE)
BETWEEN = Cause("between-steps", "A line stops training between steps", _EVIDENCE)
AFTER = Cause("slow-shutdown", "A line keeps the job going after its last step", _EVIDENCE)
CHECKPOINTS = Cause("checkpoint-stall", "Training stops for checkpoints", _EVIDENCE)
LOGGING = Cause("between-steps", "Training stops for logging", _EVIDENCE)
COMPILING = Cause("recompilation", "Training stops for torch.compile", _EVIDENCE)
EVALUATION = Cause(
    "frequent-evaluation",
    "Evaluation takes {share:percent} of the job",
    ("{stage} runs {rounds:n time}, for {cost:time} in all, beside {training:time} of training steps.",),
)
KEEP_THE_RESULT = Remedy(
    "Work this out once and keep it in a file, or take it from what is already known, or do it only as it is needed.",
    assumptions.DEAR_LINE,
)
DO_LESS = Remedy("Do this less often, or only once, or in the background.", assumptions.DEAR_LINE)
MOVE_AWAY = Remedy("Make this cheaper, or leave it to a job that holds no accelerator.", assumptions.DEAR_LINE)
EVALUATE_LESS = Remedy("Evaluate less often, or on a part of the data until the end.", assumptions.RARER)
_BY_PART = {STARTUP: (BEFORE, KEEP_THE_RESULT), BETWEEN_STEPS: (BETWEEN, DO_LESS), SHUTDOWN: (AFTER, MOVE_AWAY)}
_BY_ACTIVITY = {
    Activity.CHECKPOINTS: (CHECKPOINTS, SAVE_LESS),
    Activity.LOGGING: (LOGGING, DO_LESS),
    Activity.COMPILING: (COMPILING, FIX_SHAPES),
}


def outside_steps(recording: Recording) -> Iterator[Finding]:
    samples = samples_of(recording)
    job_us = sum(row.total_us or 0 for row in job_rows(recording))
    trunk = trunk_of(samples, [row for row in samples.rows if (row.process, row.part) == (MAIN, STEPS)])
    for part, smallest in _SMALLEST_SHARE.items():
        needed = _NEEDED + (() if part == BETWEEN_STEPS else _NEEDED_ONCE)
        rows = [
            row for row in samples.rows if (row.process, row.part) == (MAIN, part) and row.stack.activity not in needed
        ]
        for spot in spots(rows, samples.path, trunk)[:_MOST_SPOTS]:
            if spot.is_sure and spot.us >= smallest * job_us:
                figures, exhibit = spot.figures | {"job": job_us}, on_line(spot.frame)
                yield Finding(
                    *_named(spot, part), exhibit, spot.us, figures, part=part, frame=spot.frame, subject=str(spot.call)
                )
    yield from _evaluation(recording, samples, job_us) if samples.rows else ()


def _named(spot: Spot, part: str) -> tuple[Cause, Remedy]:
    known = (named for activity, named in _BY_ACTIVITY.items() if part == BETWEEN_STEPS and spot.is_mostly(activity))
    return next(known, _BY_PART[part])


def _evaluation(recording: Recording, samples: Samples, job_us: float) -> Iterator[Finding]:
    """A stage that no loader feeds may be rollouts, which training needs."""
    steps, totals_us = recording.steps, {row.stage: row.total_us or 0 for row in job_rows(recording) if row.stage}
    if not (training_us := totals_us.pop("train", 0)):
        return
    training = trunk_of(samples, [row for row in samples.rows if (row.process, row.stage) == (MAIN, "train")])
    for stage, total_us in totals_us.items():
        own = steps.in_stage(stage)
        rounds = int((own[1:] & steps.in_stage("train")[:-1]).sum())
        if (
            rounds >= _FEWEST_ROUNDS
            and total_us > _MUCH_EVALUATION * training_us
            and np.nansum(steps.phases_us[own, DATA])
        ):
            rows = [row for row in samples.rows if (row.process, row.stage) == (MAIN, stage)]
            figures = {
                "stage": f"The stage {stage}",
                "rounds": rounds,
                "share": total_us / job_us,
                "training": training_us,
            }
            frame = next((spot.call for spot in spots(rows, samples.path, training)), None)
            last_us = total_us / rounds  # One must stay.
            exhibit = Exhibit(Shown.JOB, (stage,))
            yield Finding(
                EVALUATION, EVALUATE_LESS, exhibit, total_us, figures, total_us - last_us, frame=frame, subject=stage
            )
