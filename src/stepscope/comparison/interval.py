"""A 95% interval for the change in step time, from runs whose steps and whose means both vary."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepscope.tables.steps import Floats

# One run a side cannot show how runs differ. This spread lets identical runs differ by 11%, as on a shared machine.
_ASSUMED_RUN_SPREAD = 0.04
_STUDENT_975 = (1.96, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)  # By degrees of freedom.
_MOST_LAGS = 2000


class Interval(NamedTuple):
    change: float
    low: float
    high: float

    @classmethod
    def of_log_ratio(cls, centre: float, margin: float) -> "Interval":
        return cls(math.expm1(centre), math.expm1(centre - margin), math.expm1(centre + margin))


def change_interval(base: Sequence[Floats], new: Sequence[Floats]) -> Interval:
    """Each side is a list of runs, and each run its steps' costs in order. Works on logarithms, as noise scales."""
    logs = [np.log([run.mean() for run in side]) for side in (base, new)]
    within = sum(sum(map(_relative_variance_of_mean, side)) / len(side) ** 2 for side in (base, new))
    weight = 1 / len(base) + 1 / len(new)
    freedom = len(base) + len(new) - 2
    if freedom == 0:
        variance = within + weight * _ASSUMED_RUN_SPREAD**2
    else:
        # The runs' means already carry their steps' noise, but a few of them can agree by luck.
        between = sum(float(np.square(side - side.mean()).sum()) for side in logs) / freedom
        variance = max(within, weight * between)
    centre, margin = float(logs[1].mean() - logs[0].mean()), student_quantile(freedom) * math.sqrt(variance)
    return Interval.of_log_ratio(centre, margin)


def student_quantile(freedom: int) -> float:
    return _STUDENT_975[freedom] if freedom < len(_STUDENT_975) else 1.96 + 2.6 / freedom


def _relative_variance_of_mean(costs: Floats) -> float:
    """Slow steps come in spells, so neighbours count as less than independent (Geyer's initial positive sequence)."""
    count = len(costs)
    centred = costs / costs.mean() - 1
    spectrum = np.fft.rfft(centred, 1 << (2 * count).bit_length())
    lags = min(count, _MOST_LAGS) // 2 * 2
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[:lags] / (count - 1)
    pairs = covariance.reshape(-1, 2).sum(axis=1)
    positive = pairs[np.logical_and.accumulate(pairs > 0)]
    return float(max(2 * positive.sum() - covariance[0], covariance[0])) / count
