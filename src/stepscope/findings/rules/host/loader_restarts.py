"""A loader that is started again and again."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.lines.samples import total_us
from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import in_phase
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.format.notes import Frame
from stepscope.format.samples import BETWEEN_STEPS
from stepscope.format.step_log import DATA, OTHER
from stepscope.link.stacks import Activity

_FEWEST_BATCHES = 3
_MOSTLY = 0.5

RESTARTS = Cause(
    "input-bound",
    "The loader starts its workers anew for each epoch",
    ("Starting and stopping {workers:n worker} takes {each:time} in each of {epochs:n epoch}.",),
)
NEW_ITERATORS = Cause(
    "input-bound",
    "Each batch comes from a new iterator",
    ("A loader of {batches:n batch/batches} is started {epochs:n time}, and each time shuffles or starts workers.",),
)
KEEP_THE_ITERATOR = Remedy(
    "Make the iterator once and draw from it, or loop with `for batch in loader:`.", assumptions.NEEDLESS_WORK
)
KEEP_WORKERS = Remedy(
    "Keep workers alive between epochs: `persistent_workers=True`.", assumptions.KEPT_WORKERS, "workers"
)


def loader_restarts(stage: Stage) -> Iterator[Finding]:
    loader = stage.facts.get("loader", {})
    if _starts_for_each_batch(stage):
        frame = stage.samples.dearest(stage.sampled(DATA))
        # The last iterator is freed on the same line.
        freeing_us = total_us(row for row in stage.sampled(OTHER) if row.stack.line == frame)
        figures = {"batches": loader["batches"], "epochs": stage.epochs}
        cost_us = restarting_us(stage) + freeing_us
        yield Finding(NEW_ITERATORS, KEEP_THE_ITERATOR, in_phase(DATA), cost_us, figures, frame=frame)
    elif in_steps_us := restarting_us(stage):
        # Workers are stopped by the fetch that finds the loader empty, which is in no step.
        between = [
            row for row in stage.samples.rows if row.part == BETWEEN_STEPS and row.stack.activity is Activity.WORKERS
        ]
        own_share = stage.epochs / stage.steps.starts_epoch.sum()
        between_us = total_us(between) * own_share / stage.settled_steps
        cost_us = in_steps_us + between_us
        each_us = cost_us * stage.settled_steps / max(stage.epochs - 1, 1)
        figures = {"workers": loader["workers"], "epochs": stage.epochs, "each": round(each_us)}
        frame = Frame.from_site(loader.get("site")) or stage.line_of(Activity.WORKERS)
        yield Finding(RESTARTS, KEEP_WORKERS, in_phase(DATA), cost_us, figures, missed_us=between_us, frame=frame)


def _starts_for_each_batch(stage: Stage) -> bool:
    is_long = (stage.facts.get("loader", {}).get("batches") or 0) > _FEWEST_BATCHES
    return (
        is_long and bool(stage.steps.starts_epoch[stage.baseline].mean() > _MOSTLY) and stage.epochs > _FEWEST_BATCHES
    )


def restarting_us(stage: Stage) -> float:
    """What the first steps of epochs wait, for the mean step, beyond the making of a batch that no worker can hide."""
    loader, starts = stage.facts.get("loader", {}), stage.steps.starts_epoch[stage.baseline]
    if _starts_for_each_batch(stage):
        return total_us(row for row in stage.sampled(DATA) if not row.stack.is_in_dataset)
    if not loader.get("workers") or loader.get("persistent_workers") or not starts.any():
        return 0
    waits = np.nan_to_num(stage.steps.phases_us[stage.baseline, DATA])
    usual_us = 0 if starts.all() else float(np.median(waits[~starts]))
    making_us = total_us(stage.in_workers) / stage.steps.in_stage(stage.name).sum()
    return max(float(waits[starts].mean()) - max(usual_us, making_us), 0) * float(starts.mean())
