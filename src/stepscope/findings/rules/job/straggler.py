"""A rank that the others wait for."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepscope.analysis.time.bound import HOST_OVERHEAD
from stepscope.findings import assumptions
from stepscope.findings.evidence import Job
from stepscope.findings.exhibit import of_ranks
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.rules.compile.recompiles import RECOMPILATION
from stepscope.findings.rules.host.stops import CHECKPOINTS, COLLECTIONS
from stepscope.format.step_log import DATA, OPTIMIZER, OTHER, PHASES
from stepscope.link.roles import Role, roles_of
from stepscope.tables.device import KernelRow
from stepscope.tables.steps import Floats
from stepscope.tables.time import OperatorRow

# Ranks with equal work differ by this share of a step. Where CPUs set the pace it is more, in spells this long.
_JITTER, _CPU_JITTER, _SPELL_US = 0.05, 0.2, 5e6
_CONSISTENT = 0.75  # The share of the steps in which a lead must show.
_FEWEST_STEPS = 3
_TELLING_SHARE = 0.1  # Of the step. Phases that hold no waiting speak for the rest, if they come to this much.
_UNEVEN_BATCHES = 1.15
_MOST = 0.5
_NAME_WIDTH = 60

LATE = Cause(
    "straggler",
    "{who} up the others",
    (
        "Rank {rank} works {own:time} a step, and a usual rank {usual:time}: {excess:time} more in {phase}.",
        "The slow ones are {slow:ranks}.",
        "They are all on {host}.",
        "It is the slowest in {times} of {steps:n step} compared.",
        "It gets {samples:n sample} a step, against {usual_samples:,.0f}.",
        "Its larger inputs take {arithmetic:.1f} times the arithmetic.",
        "Its first batch has {elements:n element}, against {usual_elements:,}.",
        "{part} takes {part_excess:time} longer.",
        "On that rank: {cause}",
    ),
    blames_rank=True,
)
TURNS = Cause(
    "straggler",
    "Ranks take turns to be late",
    ("The mean rank waits {cost:time} a step for the slowest, which is rank {rank} in {times} of {steps:n step}.",),
    blames_rank=True,
)
SHARE_OUT = Remedy("Give the ranks equal work: deal samples out in turn, or by their length.", assumptions.EVEN_WORK)
MEND_CAUSE = Remedy("On rank {rank}: {cause:fix}", assumptions.MENDED_RANK)
CHECK_DATA = Remedy(
    "Look at rank {rank}'s share of the data, and at its host's disks and free cores.", assumptions.MENDED_RANK
)
MOVE_CHORES = Remedy(
    "Move the work that only rank {rank} does, such as logging, to a background thread, or do it less often.",
    assumptions.MENDED_RANK,
)
SWAP_DATA = Remedy(
    "Swap rank {rank}'s data with another rank's. If the delay stays, check its host and device for throttling and "
    "other processes. If it moves, share the work out evenly.",
    assumptions.MENDED_RANK,
)
EVEN_STEPS = Remedy(
    "Give the ranks equal work in each step: group samples by length, or pack them.", assumptions.EVEN_STEPS
)


class Lag(NamedTuple):
    """Ranks are given as rows of a `Balance`."""

    slow: list[int]  # The slowest, then any that are nearly as slow.
    usual: int  # The median of the others.
    lead_us: float  # Of the slowest over the slowest of the others.
    by_step: Floats  # Each rank's work in the steps that show the lead best.


def straggler(job: Job) -> Iterator[Finding]:
    if len(job.balance.ranks) > 1:
        yield from _late(job, lag) if (lag := lasting_lag(job)) else _taking_turns(job)


def lasting_lag(job: Job) -> Lag | None:
    """The ranks above the widest gap in the slower half, if their lead is more than noise.

    The clock compares every step, in the phases that hold no waiting. A window shows the others, but of a few steps,
    which may have fallen in a slow spell. Whatever made them longer than the run's may be all of their lead.
    """
    balance, own = job.balance, job.balance.own_us
    order = np.argsort(-own, kind="stable").tolist()
    count = int(np.diff(own[order[: len(order) // 2 + 1]]).argmin()) + 1
    slow, others, usual = order[:count], order[count:], order[(count + len(order)) // 2]
    sides = (
        (balance.clocked_steps_us, 0.0, balance.paces[usual].baseline_steps),
        (balance.traced_steps_us, balance.window_excess_us, balance.traced_steps_us.shape[1]),
    )
    leads = []
    for by_step, doubt_us, steps in sides:
        gaps = by_step[slow[0]] - by_step[usual]
        sure_us = np.median(gaps) - doubt_us if steps and len(gaps) and (gaps > 0).mean() >= _CONSISTENT else 0
        leads.append(max(sure_us, 0) / (_jitter(job, steps * balance.step_us) * balance.step_us))
    # Ranks that never meet, as in some evaluation, can differ with no one waiting.
    lead_us = min(float(own[slow[0]] - own[others[0]]), float(np.median(balance.blocked_us[others])))
    lag = Lag(slow, usual, lead_us, sides[int(np.argmax(leads))][0])
    return lag if sum(leads) > 1 or (sum(leads) and _uneven_batches(job, lag)) else None


def _jitter(job: Job, watched_us: float) -> float:
    host_bound = [row.bound_by == HOST_OVERHEAD for row in job.tables.stages if row.stage == job.stage]
    if any(row.stage == job.stage for row in job.tables.kernels) and np.mean(host_bound) < _MOST:
        return _JITTER
    return max(_CPU_JITTER * float(np.sqrt(_SPELL_US / max(watched_us, _SPELL_US))), _JITTER)


def _taking_turns(job: Job) -> Iterator[Finding]:
    balance = job.balance
    by_step = balance.clocked_steps_us
    if not by_step.size or by_step.mean() < _TELLING_SHARE * balance.step_us:
        by_step = balance.traced_steps_us
    times = np.bincount(by_step.argmax(axis=0), minlength=len(balance.ranks))
    if times.sum() >= _FEWEST_STEPS and times.max() < times.sum():
        uneven = float(np.median(by_step.max(axis=0) / np.maximum(by_step.mean(axis=0), 1))) - 1
        seen_us = float(np.mean(by_step.max(axis=0) - by_step.mean(axis=0)))
        waited_us = float(balance.blocked_us.mean()) - balance.exposed_us if balance.traced else seen_us
        cost_us, figures = min(waited_us, uneven * balance.own_us.mean()), {"times": times.max(), "steps": times.sum()}
        if uneven > _jitter(job, 0):
            rank = balance.ranks[times.argmax()]
            yield Finding(TURNS, EVEN_STEPS, of_ranks(rank), cost_us, figures, rank=rank)


def _late(job: Job, lag: Lag) -> Iterator[Finding]:
    balance, slowest, own_us = job.balance, lag.slow[0], job.balance.own_us
    cause, batches = _own_cause(job, lag), _uneven_batches(job, lag)
    if cause and cause.cause in (CHECKPOINTS, COLLECTIONS, RECOMPILATION):
        return  # Their own findings say more than a rank's number does.
    excess, slow = (
        balance.own_phases_us[slowest] - balance.own_phases_us[lag.usual],
        {balance.ranks[row] for row in lag.slow},
    )
    figures = batches | _slower_part(job, lag, excess.sum()) | {"cause": cause, "who": "One rank holds"}
    figures |= {
        "own": own_us[slowest],
        "usual": own_us[lag.usual],
        "excess": excess.max(),
        "phase": PHASES[excess.argmax()],
    }
    figures |= {"times": (lag.by_step.argmax(axis=0) == slowest).sum(), "steps": lag.by_step.shape[1]}
    if len(slow) > 1:
        hosts, on_any = (
            {row.host for row in job.tables.ranks if row.rank in slow},
            {row.host for row in job.tables.ranks},
        )
        host = hosts.pop() if len(hosts) == 1 < len(on_any - {None}) else None
        figures |= {"who": f"{len(slow)} ranks hold", "slow": slow, "host": host}
    by_phase = {DATA: CHECK_DATA, OPTIMIZER: MOVE_CHORES, OTHER: MOVE_CHORES}.get(int(excess.argmax()), SWAP_DATA)
    # Sharing work out brings every rank to the mean. Mending a slow rank brings it to the level of the others.
    remedy, cost_us = (
        (SHARE_OUT, own_us.max() - own_us.mean()) if batches else (MEND_CAUSE if cause else by_phase, lag.lead_us)
    )
    layer, frame = (cause.layer, cause.frame) if cause else (None, None)
    exhibit = of_ranks(*sorted(slow))
    yield Finding(LATE, remedy, exhibit, cost_us, figures, rank=balance.ranks[slowest], layer=layer, frame=frame)


def _uneven_batches(job: Job, lag: Lag) -> dict[str, object]:
    balance, pair = job.balance, [lag.slow[0], lag.usual]
    slow, usual = (balance.paces[row] for row in pair)
    if slow.samples and usual.samples and slow.samples > _UNEVEN_BATCHES * usual.samples:
        return {"samples": slow.samples, "usual_samples": usual.samples}
    flops = {row.rank: row.flops for row in job.tables.utilisation if row.stage == job.stage}
    more, less = (flops.get(balance.ranks[row]) for row in pair)
    if more and less and more > _UNEVEN_BATCHES * less:
        return {"arithmetic": more / less}
    # One batch can be larger by chance. It has to explain the work, which may grow with its square, as in attention.
    ratio = max(_UNEVEN_BATCHES, np.sqrt(balance.own_us[pair[0]] / max(balance.own_us[pair[1]], 1)))
    if slow.batch_elements and usual.batch_elements and slow.batch_elements > ratio * usual.batch_elements:
        return {"elements": slow.batch_elements, "usual_elements": usual.batch_elements}
    return {}


def _slower_part(job: Job, lag: Lag, excess_us: float) -> dict[str, object]:
    """The innermost layer that holds most of the difference, or else the kernel or operator that does."""
    tables, sign = job.tables, {job.balance.ranks[lag.slow[0]]: 1, job.balance.ranks[lag.usual]: -1}
    layers = [(row.rank, row.stage, row.name, row.device_us or row.host_us) for row in tables.layers if row.name]
    work: list[KernelRow | OperatorRow] = [row for row in tables.kernels if row.category != "communication"]
    work = work or [row for row in tables.operators if row.rank in sign and Role.TENSOR_OPERATOR in roles_of(row.name)]
    for rows in (layers, [(row.rank, row.stage, row.name, row.per_step_us or 0) for row in work]):
        more: Counter[str] = Counter()
        for rank, stage, name, us in rows:
            more[name] += round(sign.get(rank, 0) * us) if stage == job.stage else 0
        names = [name for name, us in more.items() if us >= _MOST * excess_us]
        if names and job.balance.is_traced[[lag.slow[0], lag.usual]].all():
            name = max(names, key=lambda name: (name.count(".") * (rows is layers), more[name]))
            return {"part": f"The layer {name}" if rows is layers else name[:_NAME_WIDTH], "part_excess": more[name]}
    return {}


def _own_cause(job: Job, lag: Lag) -> Finding | None:
    """A finding of the slowest rank's own that explains most of its lead."""
    slow, usual = (job.findings[job.balance.ranks[row]] for row in (lag.slow[0], lag.usual))
    elsewhere = {(each.cause, each.subject): each.at_stake_us for each in usual}
    extra = ((each, each.at_stake_us - elsewhere.get((each.cause, each.subject), 0)) for each in slow)
    return next((each for each, us in extra if us >= _MOST * lag.lead_us), None)
