"""A 95% interval for the change between two programs that took turns, and when it is narrow enough to stop."""

import math
from collections.abc import Sequence

import numpy as np

from stepscope.comparison.interval import Interval, student_quantile
from stepscope.tables.steps import Floats

# A few pairs can agree by luck, so their spread starts from two imagined ones. Apart, the machine's drift is in it.
_IMAGINED_PAIRS, _SPREAD_IN_TURNS, _SPREAD_APART = 2, 0.03, 0.08
# Looking after every pair gives luck many chances, so a race stops only on about a 98% interval.
_STRICTER = 1.2
_EXACT_ENOUGH, _AS_EXACT_AS_IT_GETS = 0.03, 0.01  # Margins, as fractions of the base's step.


def paired_interval(pairs: Sequence[tuple[Floats, Floats]], in_turns: bool = True) -> Interval:
    """Each pair is two fresh processes, with the cost of each of their turns. A process has a bias of its own."""
    logs = np.log([new.sum() / base.sum() for base, new in pairs])
    imagined = _IMAGINED_PAIRS * (_SPREAD_IN_TURNS if in_turns else _SPREAD_APART) ** 2
    freedom = _IMAGINED_PAIRS + len(pairs) - 1
    between = (imagined + float(np.square(logs - logs.mean()).sum())) / freedom
    within = float(np.mean([np.square(new / new.sum() - base / base.sum()).sum() for base, new in pairs]))
    centre, margin = float(logs.mean()), student_quantile(freedom) * math.sqrt(max(between, within) / len(pairs))
    return Interval.of_log_ratio(centre, margin)


def settles(interval: Interval, limit: float) -> bool:
    """Whether it is known on which side of the limit the change lies, both ways, and well enough how large it is."""
    low, high = _stricter(interval)
    is_known = not (low < limit < high or low < -limit < high)
    return _margin(interval) <= (max(_EXACT_ENOUGH, abs(interval.change) / 5) if is_known else _AS_EXACT_AS_IT_GETS)


def settles_a_gain(interval: Interval, limit: float) -> bool:
    """A change that gains nothing needs no exact figure."""
    return interval.low > -limit or (_stricter(interval)[1] < 0 and _margin(interval) <= _EXACT_ENOUGH)


def _stricter(interval: Interval) -> tuple[float, float]:
    change, low, high = interval
    return change - _STRICTER * (change - low), change + _STRICTER * (high - change)


def _margin(interval: Interval) -> float:
    return (interval.high - interval.low) / 2
