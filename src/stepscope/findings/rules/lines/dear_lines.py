"""A line that takes much of a step and is no part of the model's arithmetic, whether or not a rule knows why."""

from collections.abc import Iterator

from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import on_line
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.make_up import MakeUp
from stepscope.findings.rules.host.python_time import MOVE_IT, PYTHON
from stepscope.findings.spots import ABOUT_A_SPOT, MOST, Path, Spot, spots, trunk_of
from stepscope.format.step_log import BACKWARD, FORWARD, OPTIMIZER, OTHER, PHASES
from stepscope.link.stacks import Activity, Stack

_SMALLEST_SHARE = 0.1  # Of the step. Any loop has some lines of upkeep.
_MOST_SPOTS = 3

DEAR = Cause(
    "dear-line",
    "A line outside the model takes {share:percent} of a step",
    ("It takes {cost:time} a step.", *ABOUT_A_SPOT),
)
LOGGING = Cause("dear-line", "Logging takes {share:percent} of a step", DEAR.evidence)
DO_LESS = Remedy(
    "Do this less often, or once before the loop if its result does not change, or find a cheaper way.",
    assumptions.DEAR_LINE,
)
LOG_LESS = Remedy("Log every so many steps, or log less.", assumptions.RARER)
OVERLAP = Remedy(
    "Let training go on meanwhile: wait in a background thread, or for many things at once, or less often.",
    assumptions.DEAR_LINE,
)


def dear_lines(stage: Stage, others: list[Finding]) -> Iterator[Finding]:
    """What the other findings claim of a line is not claimed again."""
    samples, make_up = stage.samples, MakeUp(stage)
    rows = [(row, make_up.spare_share(row)) for phase in (FORWARD, OTHER) for row in stage.sampled(phase)]
    needed = [row for row, share in rows if share < MOST] + stage.sampled(BACKWARD) + stage.sampled(OPTIMIZER)
    # Of a phase in which the host waits for a device, only as much as the device felt can be saved.
    felt = {
        PHASES[phase]: min((stage.phases_us[phase] or 0) / (stage.host_phases_us[phase] or 1), 1)
        for phase in (FORWARD, OTHER)
    }
    spare = [row.scaled(share * felt[row.phase or ""]) for row, share in rows if share >= MOST]

    def path_of(stack: Stack) -> Path:
        return stack.outside_model if make_up.follows_update(stack) else samples.path(stack)

    trunk = trunk_of(samples, needed)
    for spot in spots(spare, path_of, trunk)[:_MOST_SPOTS]:
        paths = [samples.path(row.stack) for row in spot.rows]
        inside = {frame[:2] for path in paths for frame in path[path.index(spot.call) :]}
        cost_us = spot.us - sum(each.cost_us or 0 for each in others if each.frame and each.frame[:2] in inside)
        if spot.is_sure and cost_us >= max(_SMALLEST_SHARE * stage.step_us, MOST * spot.us):
            figures = spot.figures | {"share": cost_us / stage.step_us}
            cause, remedy = _named(spot, make_up)
            yield Finding(
                cause, remedy, on_line(spot.frame), cost_us, figures, frame=spot.frame, subject=str(spot.call)
            )


def _named(spot: Spot, make_up: MakeUp) -> tuple[Cause, Remedy]:
    if spot.is_mostly(Activity.LOGGING):
        return LOGGING, LOG_LESS
    if sum(row.us * make_up.python_share(row) for row in spot.rows) > MOST * spot.us:
        return PYTHON, OVERLAP if spot.waits else MOVE_IT
    return DEAR, OVERLAP if spot.waits else DO_LESS
