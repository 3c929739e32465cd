"""Fresh pairs of processes, one after another, until the answer is clear or the time is up."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stepscope.comparison.interval import Interval
from stepscope.comparison.paired import paired_interval
from stepscope.tables.steps import Floats
from stepscope.trials.entrant import Crashed, Ended, OutOfTime
from stepscope.trials.heat import Heat, NoRoom, Track

_FEWEST_HEATS = 3


@dataclass
class Race:
    """It holds what is known so far, so an interrupt loses only the pair that was running."""

    track: Track
    heats: list[Heat] = field(default_factory=list)
    why_apart: str | None = None  # Why the programs do not run side by side.

    @property
    def per_sample(self) -> bool:
        """A batch of unknown size, as at the end of an epoch, counts as a usual one."""
        return all(any(lap["samples"] for lap in heat.laps(side)) for heat in self.heats for side in (0, 1))

    @property
    def interval(self) -> Interval:
        return paired_interval([self._costs(heat) for heat in self.heats], self.why_apart is None)

    def run(self, is_clear: Callable[[Interval], bool], tell: Callable[["Race"], None]) -> None:
        """Raises Dropout for a program that crashes, and where not even one pair could be timed."""
        while True:
            began = time.monotonic()
            try:
                self.heats.append(self._next_heat())
            except (Ended, OutOfTime):
                if not self.heats:
                    raise
                return
            tell(self)
            would_end = 2 * time.monotonic() - began if len(self.heats) > 1 else time.monotonic()
            if (len(self.heats) >= _FEWEST_HEATS and is_clear(self.interval)) or would_end > self.track.deadline:
                return

    def _next_heat(self) -> Heat:
        if self.why_apart is None:
            try:
                return self.track.side_by_side(len(self.heats))
            except NoRoom as reason:
                self.why_apart = str(reason)
            except Crashed as crash:
                if not self.heats:
                    raise
                self.why_apart = f"side by side, one {crash}"
        return self.track.one_at_a_time(len(self.heats))

    def _costs(self, heat: Heat) -> tuple[Floats, Floats]:
        def of(side: int) -> Floats:
            samples = [lap["samples"] for lap in heat.laps(side) if lap["samples"]] if self.per_sample else [1]
            sums = [sum(sum(lap["phases_us"]) for lap in turn[side]) for turn in heat.turns]
            return np.asarray(np.array(sums) / (len(heat.laps(side)) * np.mean(samples)))

        return of(0), of(1)
