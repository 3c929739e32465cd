"""Stops that come now and then. The clock counts them in every step, and tracing does not lengthen them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.format.notes import Frame
from stepscope.link.stacks import Activity
from stepscope.tables.steps import Floats

HABIT = 2  # Steps with a stop. One recompilation is how torch.compile learns that a size varies.
_ONE_OFF = 0.75  # A stop with this share of them all says nothing of the next, so it counts as the second longest.
IN_THE_MEAN_STEP = ("That takes {cost:time} of the mean step, and happened in {steps:n step} after warm-up.",)

COLLECTIONS = Cause("gc-pause", "Garbage collection stalls the loop", IN_THE_MEAN_STEP)
CHECKPOINTS = Cause("checkpoint-stall", "The loop waits for checkpoints", IN_THE_MEAN_STEP)

REMOVE_COLLECT = Remedy("Remove this `gc.collect()` from the loop.", assumptions.REMOVED)
FREEZE = Remedy(
    "Call `gc.freeze()` once set-up is done, and collect less often with `gc.set_threshold(50_000)`.",
    assumptions.RARER_COLLECTIONS,
)
SAVE_LESS = Remedy(
    "Save less often, leave out what does not change, or save in the background with "
    "`torch.distributed.checkpoint.async_save(state, checkpoint_id=folder)`.",
    assumptions.REMOVED,
)


def collections(stage: Stage) -> Iterator[Finding]:
    if counters := stage.steps.counters:
        # Collections in a step that compiles are of the compiler's garbage.
        paused_us, site = counters["gc_us"] * (counters["compile_us"] == 0), stage.facts.get("collect_site")
        remedy, exhibit = REMOVE_COLLECT if site else FREEZE, Exhibit(Shown.STEPS, ("gc",))
        yield from habit(stage, paused_us, Finding(COLLECTIONS, remedy, exhibit, frame=Frame.from_site(site)))


def checkpoints(stage: Stage) -> Iterator[Finding]:
    if counters := stage.steps.counters:
        frame = stage.line_of(Activity.CHECKPOINTS) or Frame.from_site(stage.facts.get("checkpoint_site"))
        found = Finding(CHECKPOINTS, SAVE_LESS, Exhibit(Shown.STEPS, ("checkpoint",)), frame=frame)
        yield from habit(stage, counters["checkpoint_us"], found)


def habit(stage: Stage, stops_us: Floats, finding: Finding) -> Iterator[Finding]:
    """Gives the finding its cost, if these stops are a habit."""
    costs = stops_us[stage.steps.settled(stage.name)]
    if costs.max() > _ONE_OFF * costs.sum():
        costs[costs.argmax()] = np.delete(costs, costs.argmax()).max(initial=0)
    if len(paid := np.flatnonzero(costs > 0)) > HABIT:
        costs[paid[0]] = min(costs[paid[0]], np.median(costs[paid[1:]]))  # The first has its own warming up to do.
    if len(paid) >= HABIT:
        missed_us = costs.mean() - stops_us[stage.baseline].mean()
        yield replace(
            finding, cost_us=costs.mean(), figures={**finding.figures, "steps": len(paid)}, missed_us=missed_us
        )
