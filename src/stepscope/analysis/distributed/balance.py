"""A stage across its ranks. All wait for the slowest, so their steps are alike and only their own work differs."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from stepscope.analysis.distributed.pace import Pace, Traced
from stepscope.format.step_log import BACKWARD, DATA, FORWARD, OTHER, PHASES
from stepscope.tables.ranks import BalanceRow
from stepscope.tables.steps import Floats, Mask
from stepscope.tables.time import StageRow

_FEWEST_STEPS = 3
_BRIEF_WAIT = 0.01  # Of a step.


@dataclass(frozen=True)
class Balance:
    """Arrays have a row for each of `ranks`. Times are for a baseline step."""

    ranks: list[int]
    paces: list[Pace]
    transfer_us: dict[int | None, float]  # By traced step.

    @classmethod
    def of(cls, paces: dict[int, Pace], transfer_us: dict[int | None, float]) -> "Balance":
        """Leaves out a rank that died too early to be compared."""
        needed = min(_FEWEST_STEPS, float(np.median([pace.baseline_steps for pace in paces.values()])))
        ranks = sorted(rank for rank, pace in paces.items() if pace.baseline_steps >= needed)
        return cls(ranks, [paces[rank] for rank in ranks], transfer_us)

    @cached_property
    def phases_us(self) -> Floats:
        return np.array([pace.phases_us for pace in self.paces])

    @cached_property
    def step_us(self) -> float:
        return float(self.phases_us.sum(axis=1).mean())

    @cached_property
    def is_traced(self) -> Mask:
        return np.array([pace.traced is not None for pace in self.paces])

    @cached_property
    def traced(self) -> list[Traced]:
        return [pace.traced for pace in self.paces if pace.traced]

    @cached_property
    def holds_waits(self) -> Mask:
        """For each phase. With no window to tell, any after the forward pass may."""
        if not self.traced:
            return np.arange(len(PHASES)) > FORWARD
        waits_us = [np.median(one.phases_us - _own_by_step(one), axis=0) for one in self.traced]
        most_us = np.max(waits_us, axis=0)
        # Where ranks meet, one may wait for long in a step that no window has seen.
        return np.asarray((most_us > 0) & (most_us >= min(_BRIEF_WAIT * self.step_us, most_us.max())))

    @cached_property
    def own_phases_us(self) -> Floats:
        """The clock's figure for a phase with no waiting in it, and else the windows', at the clock's pace."""
        if not self.traced:
            return self._own_by_clock()
        clock = self.phases_us[self.is_traced]
        whole = np.array([one.phases_us.mean(axis=0) for one in self.traced])
        own = np.array([_own_by_step(one).mean(axis=0) for one in self.traced])
        # What tracing adds to a phase shows best on the rank that waits least in it. Larger work makes no more events.
        least = clock.argmin(axis=0), np.arange(len(PHASES))
        own -= (whole[least] - clock[least]) * np.minimum(own, own[least]) / np.maximum(whole[least], 1e-9)
        estimate = np.tile(np.median(own, axis=0), (len(self.ranks), 1))
        estimate[self.is_traced] = own
        # With no window of its own, a rank's long forward pass is work as far as traced ranks wait it out afterwards.
        waits_later = np.maximum(self.phases_us - estimate, 0)[:, BACKWARD:].sum(axis=1)
        waited_out = np.maximum(waits_later[self.is_traced].max() - waits_later, 0)
        estimate[~self.is_traced, FORWARD] += waited_out[~self.is_traced]
        return np.where(self.holds_waits, np.minimum(estimate, self.phases_us), self.phases_us)

    @cached_property
    def own_us(self) -> Floats:
        return np.asarray(self.own_phases_us.sum(axis=1))

    @cached_property
    def blocked_us(self) -> Floats:
        return np.asarray(self.phases_us.sum(axis=1) - self.own_us)

    @cached_property
    def exposed_us(self) -> float:
        """Transfer that no rank hides behind its work: the least that any rank is blocked in a step."""
        if not self.traced:
            return 0.0
        least: dict[int, float] = {}
        for one in self.traced:
            for step, us in zip(one.step.tolist(), one.blocked_us.sum(axis=1).tolist(), strict=True):
                least[step] = min(us, least.get(step, self.transfer_us.get(step, 0.0)))
        return min(float(np.mean(list(least.values()))), float(self.blocked_us.min()))

    @cached_property
    def clocked_steps_us(self) -> Floats:
        """By rank and sampled baseline step: the phases that hold no waiting."""
        values = [pace.sampled_phases_us[:, ~self.holds_waits].sum(axis=1) for pace in self.paces]
        return _in_common([pace.sampled_step for pace in self.paces], values)

    @cached_property
    def traced_steps_us(self) -> Floats:
        """By rank and traced step: own work in the other phases. It has no steps unless every rank was traced."""
        if not self.is_traced.all():
            return np.empty((len(self.ranks), 0))
        values = [_own_by_step(one)[:, self.holds_waits].sum(axis=1) for one in self.traced]
        return _in_common([one.step for one in self.traced], values)

    @cached_property
    def window_excess_us(self) -> float:
        """How much longer the phases that hold waiting are in traced steps than in the rest of the run."""
        traced = [np.median(one.phases_us[:, self.holds_waits].sum(axis=1)) for one in self.traced]
        clock = self.phases_us[self.is_traced][:, self.holds_waits].sum(axis=1)
        return max(float(np.median(traced - clock)), 0) if traced else 0

    def _own_by_clock(self) -> Floats:
        """Fetching never waits for a rank. A long forward pass is own work if the others wait it out in backward."""
        clock = self.phases_us
        own = np.tile(clock.min(axis=0), (len(clock), 1))
        own[:, DATA] = clock[:, DATA]
        own[:, FORWARD] += np.minimum(
            clock[:, FORWARD] - own[:, FORWARD], clock[:, BACKWARD].max() - clock[:, BACKWARD]
        )
        return own


def balance_rows(stage: str, balance: Balance, stages: list[StageRow]) -> list[BalanceRow]:
    """A pipeline's waiting is its bubble, which the clock has. A rank alone has no one to be compared with."""
    if len(balance.ranks) < 2:
        return []
    bubbles_us = {row.rank: row.bubble_us for row in stages if row.stage == stage and row.bubble_us is not None}
    waiting_us = np.zeros_like(balance.phases_us) if bubbles_us else balance.phases_us - balance.own_phases_us
    waiting_us[:, OTHER] += [bubbles_us.get(rank, 0) for rank in balance.ranks]
    return [
        BalanceRow(rank, stage, phase, whole_us - wait_us, wait_us)
        for rank, wholes, waits in zip(balance.ranks, balance.phases_us.tolist(), waiting_us.tolist(), strict=True)
        for phase, whole_us, wait_us in zip(PHASES, wholes, waits, strict=True)
        if whole_us
    ]


def _own_by_step(traced: Traced) -> Floats:
    own = np.maximum(traced.phases_us - traced.blocked_us, 0)
    # A device can be blocked in a later phase than the one that launched the collective.
    right = np.maximum(traced.phases_us.sum(axis=1) - traced.blocked_us.sum(axis=1), 0)
    spilled = (traced.blocked_us > traced.phases_us).any(axis=1) & (own.sum(axis=1) > 0)
    own[spilled] *= (right[spilled] / own[spilled].sum(axis=1))[:, None]
    return own


def _in_common(steps: list[NDArray[np.int64]], values: list[Floats]) -> Floats:
    common = reduce(np.intersect1d, steps)
    rows = [np.intersect1d(own, common, return_indices=True)[1] for own in steps]
    return np.array([own[chosen] for own, chosen in zip(values, rows, strict=True)], dtype=np.float64)
