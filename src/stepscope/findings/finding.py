"""A finding is data: a cause, where it lies, what it was measured to cost, what shows that, and a remedy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from stepscope.analysis.intervals import Intervals
from stepscope.findings.assumptions import Share
from stepscope.findings.exhibit import Exhibit
from stepscope.format.notes import Frame
from stepscope.format.samples import STEPS
from stepscope.link.window import Layer

SMALLEST_SAVING = 0.03  # Of the step. Less is lost in the noise between runs.


class Cause(NamedTuple):
    """Its texts are templates of a finding's figures, which `sentences.py` fills in."""

    id: str
    title: str
    evidence: tuple[str, ...]
    is_on_device: bool = False  # Otherwise it is the host's time, and saves no more than a device stands idle.
    blames_rank: bool = False


class Remedy(NamedTuple):
    text: str  # Code is between backticks, and a test pastes each piece into a training.
    share: Share | None  # None for a remedy that is not about time.
    trial: str | None = None  # By which `tune` can try it.


@dataclass(frozen=True)
class Finding:
    """Times are for a baseline step, or outside the steps for the whole run."""

    cause: Cause
    remedy: Remedy
    exhibit: Exhibit
    cost_us: float | None = None
    figures: Mapping[str, object] = field(default_factory=dict)
    avoidable_us: float | None = None  # How much of the cost the step would lose with it, where that is not all.
    missed_us: float = 0  # What each step truly has of the cost, beyond what the baseline steps show.
    part: str = STEPS
    rank: int | None = None
    layer: Layer | None = None
    frame: Frame | None = None
    subject: str | None = None  # What tells it from another finding with the same cause.
    covers: frozenset[Frame] = frozenset()  # Lines that go with its own, and so need no later finding.
    explains: Intervals | None = None  # Host time in its window, which later rules are not shown.

    @property
    def at_stake_us(self) -> float:
        cost_us = max(self.cost_us or 0, 0)
        return cost_us if self.avoidable_us is None else min(max(self.avoidable_us, 0), cost_us)

    @property
    def saving_us(self) -> float | None:
        share = self.remedy.share
        return None if share is None or self.cost_us is None else share.expected * self.at_stake_us

    def matters(self, step_us: float) -> bool:
        return self.saving_us is None or self.saving_us >= SMALLEST_SAVING * (step_us + self.missed_us)


RankFindings = dict[str | None, list[Finding]]  # By stage, or None for outside the steps.
