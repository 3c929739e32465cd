"""One rank's steps, as columns: a long run has millions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepscope.format.step_log import STEADY, WARMUP

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Steps:
    """In order of time. A float that was not measured is NaN."""

    rank: int
    stage_names: list[str]
    stage: NDArray[np.uint8]
    step: NDArray[np.int64]
    kind: NDArray[np.uint8]  # Into `KINDS`. A foreign trace's stub of a last step is `disturbed`.
    traced: Mask
    starts_epoch: Mask
    start_ns: NDArray[np.int64]
    samples: Floats
    phases_us: Floats  # A column for each of `PHASES`, as the device felt them where there is one.
    host_phases_us: Floats
    counters: dict[str, Floats]  # The log's fields from `gc_us` on, and `compiles`. Empty without the clock.

    def __len__(self) -> int:
        return len(self.step)

    @property
    def duration_us(self) -> Floats:
        return np.asarray(np.nansum(self.phases_us, axis=1))

    @property
    def host_duration_us(self) -> Floats:
        return np.asarray(np.nansum(self.host_phases_us, axis=1))

    def counter(self, name: str) -> Floats:
        return self.counters[name] if name in self.counters else np.full(len(self), np.nan)

    def per_second(self, amounts: Floats, chosen: Mask) -> float | None:
        """Over those of the chosen steps whose amount is known."""
        counted = chosen & ~np.isnan(amounts)
        us = float(np.nansum(self.phases_us[counted]))
        return float(amounts[counted].sum()) * 1e6 / us if us else None

    def in_stage(self, stage: str) -> Mask:
        return np.asarray(self.stage == self.stage_names.index(stage))

    def settled(self, stage: str) -> Mask:
        """A stage's steps after warm-up."""
        return np.asarray(self.in_stage(stage) & (self.kind != WARMUP))

    def baseline(self, stage: str) -> Mask:
        """The steps that best show a stage as it runs with no profiler."""
        own = self.in_stage(stage)
        steady = own & (self.kind == STEADY)
        for chosen in (steady & ~self.traced, steady, self.settled(stage)):
            if chosen.any():
                return np.asarray(chosen)
        return own
