"""Memory that grows with every step, until the job dies of it."""

from collections.abc import Iterator

import numpy as np

from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.read.trace import Times
from stepscope.tables.steps import Floats

_FEWEST_SLICES, _MOST_SLICES = 4, 8
_FEWEST_STEPS = 32
_SETTLING_SHARE = 0.2  # Caches and allocators fill early in a run.
_SMALLEST_GROWTH_BYTES, _SMALLEST_GROWTH_SHARE = 40e6, 0.02
_FLAT = 0.25  # Of the median rate. A slice that grows by less is flat.
# Growth is levelling off where the last slices have under half the rate of the first, which counts for at most this.
_LEVELLING_OFF, _STEEPEST_START = 0.5, 1.5

GROWTH = Cause(
    "memory-growth",
    "{place} memory grows steadily",
    (
        "It grew from {first:size} to {last:size} over {steps:n step}, {rate:size} a step.",
        "At that rate it fills the {limit:size} that this process can have within {left:n more step}, or {time:time}.",
    ),
)
LET_GO = Remedy(
    "Look for a list, dict or running total that keeps tensors from every step. A loss or output holds its whole "
    "graph: keep `loss.item()` or `loss.detach()` instead.",
    None,
)


def memory_growth(stage: Stage) -> Iterator[Finding]:
    """The floor of host or device memory rises steadily through the run."""
    steps, about = stage.steps, stage.about
    # Memory belongs to the process, so only its longest stage speaks for it.
    if not steps.counters or stage.name != steps.stage_names[np.bincount(steps.stage).argmax()]:
        return
    limits = {
        "Host": about.get("memory_limit_bytes", 0) / about.get("local_world_size", 1),
        "Device": min((device["memory_bytes"] or 0 for device in about.get("devices", [])), default=0),
    }
    for place, limit in limits.items():
        held = steps.counters[f"{place.lower()}_memory_bytes"]
        rows = np.flatnonzero(stage.baseline & ~steps.traced & (held > 0))
        rows = rows[int(len(rows) * _SETTLING_SHARE) :]
        if len(rows) >= _FEWEST_STEPS and (rate := _steady_rate(held[rows], steps.step[rows])):
            first, last = rows[[0, -1]]
            span, left = steps.step[last] - steps.step[first], (limit - held[last]) / rate
            figures = {"place": place, "first": held[first], "last": held[last], "steps": span, "rate": rate}
            if left > 0:  # The time is by the wall clock, so it has the other stages' too.
                step_us = (steps.start_ns[last] - steps.start_ns[first]) / 1e3 / span
                figures |= {"limit": limit, "left": float(f"{left:.2g}"), "time": left * step_us}
            yield Finding(GROWTH, LET_GO, Exhibit(Shown.MEMORY, (place.lower(),)), figures=figures, subject=place)


def _steady_rate(held: Floats, number: Times) -> float | None:
    """In bytes a step. One reading stands for all the steps logged with it, and a slice is no shorter than that."""
    count = min(int(np.count_nonzero(np.diff(held))), _MOST_SLICES)
    if count < _FEWEST_SLICES:
        return None
    # Batches come and go above the floor. A median of its rises ignores one jump, such as a window's.
    slices = np.array_split(np.arange(len(held)), count)
    rates = np.diff([held[each].min() for each in slices]) / np.diff([number[each].mean() for each in slices])
    rate = float(np.median(rates))
    is_large = rate * (number[-1] - number[0]) > max(_SMALLEST_GROWTH_BYTES, _SMALLEST_GROWTH_SHARE * held[0])
    goes_on = rates[-2:].mean() > _LEVELLING_OFF * min(rates[:2].mean(), _STEEPEST_START * rate)
    return rate if is_large and goes_on and (rates < _FLAT * rate).sum() <= count // _MOST_SLICES else None
