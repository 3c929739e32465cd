"""Whether a changed program computes what the original does."""

import math
from statistics import fmean
from typing import NamedTuple

from stepscope.comparison.tuning import Numerics
from stepscope.trials.messages import Conduct

_OF_CHANCE = 3  # One other seed shows only roughly how far chance moves a loss.


class Judgement(NamedTuple):
    numerics: Numerics | None
    reason: str | None = None


def judged(trial: Conduct, original: Conduct, reseeded: Conduct, rounding: float, touches_data: bool) -> Judgement:
    """`reseeded` is the original once more, with the same data and weights, and other random numbers in its models."""
    repeats_batches = _same_batches(original, reseeded)
    if repeats_batches and not _same_batches(original, trial):
        if touches_data and _repeats_itself(trial) and not _repeats_itself(original):
            return Judgement("different", "Each worker gives the same batches, so the data set needs sharding.")
        return Judgement("different", "Its batches are not the original's.")
    if touches_data and not repeats_batches:
        return Judgement(None, "The original's batches differ from start to start, so these cannot be checked.")
    if not original["losses"] or not trial["losses"]:
        return Judgement(None, "No loss or output was seen to compare.")
    if (distance := _distance(original, trial)) == 0:
        return Judgement("identical")
    chance = _distance(original, reseeded)
    if distance <= max(rounding, _OF_CHANCE * chance if math.isfinite(chance) else 0):
        return Judgement("rounding")
    how = f"up to {distance:.1%} off the original's" if math.isfinite(distance) else "not finite"
    return Judgement("different", f"Its losses are {how}.")


def _same_batches(one: Conduct, other: Conduct) -> bool:
    return all(mine == theirs for mine, theirs in zip(one["batches"], other["batches"], strict=False))


def _repeats_itself(conduct: Conduct) -> bool:
    return len(set(conduct["batches"][:2])) == 1


def _distance(original: Conduct, other: Conduct) -> float:
    """The largest difference between their losses, as a fraction of the original's usual one."""
    pairs = list(zip(original["losses"], other["losses"], strict=False))
    if any(math.isfinite(mine) != math.isfinite(theirs) for mine, theirs in pairs):
        return math.inf
    finite = [pair for pair in pairs if math.isfinite(pair[0])] or [(1.0, 1.0)]
    return max(abs(mine - theirs) for mine, theirs in finite) / (fmean(abs(mine) for mine, _ in finite) or 1)
