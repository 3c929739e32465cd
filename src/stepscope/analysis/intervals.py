"""Sets of moments, as sorted stretches that neither overlap nor touch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepscope.read.trace import Times, Trace


class Intervals(NamedTuple):
    """Made by `union`, which every other function here relies on."""

    start: Times
    end: Times


def union(start: Times, end: Times) -> Intervals:
    """The moments inside any of these spans, which may come in any order."""
    lasting = end > start
    if not lasting.all():
        start, end = start[lasting], end[lasting]
    if not len(start):
        return Intervals(start, end)
    if (start[1:] < start[:-1]).any():
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
    reached = np.maximum.accumulate(end)
    gaps = np.flatnonzero(start[1:] > reached[:-1])
    return Intervals(start[np.append(0, gaps + 1)], reached[np.append(gaps, -1)])


def without_overlap(start: Times, end: Times) -> tuple[Times, Times]:
    """Cuts spans, which come in order of their starts, so that the time in which two run goes to the earlier."""
    reached = np.maximum.accumulate(end)
    return np.maximum(start, np.append(start[:1], reached[:-1])), reached


def covered(trace: Trace, rows: NDArray[Any]) -> Intervals:
    """The moments inside these spans, which are given as rows or as a mask."""
    return union(trace.start[rows], trace.end[rows])


def joined(*sets: Intervals) -> Intervals:
    return union(*map(np.concatenate, zip(*sets, strict=True)))


def length(intervals: Intervals) -> int:
    return int((intervals.end - intervals.start).sum())


def length_before(intervals: Intervals, times: Times) -> Times:
    """How much of the set lies before each of these times."""
    if not len(intervals.start):
        return np.zeros(len(times), dtype=np.int64)
    last = np.maximum(np.searchsorted(intervals.start, times, side="right") - 1, 0)
    lengths = intervals.end - intervals.start
    earlier = np.cumsum(lengths) - lengths
    return np.asarray(earlier[last] + np.clip(times - intervals.start[last], 0, lengths[last]))


def length_within(intervals: Intervals, start: Times, end: Times) -> Times:
    """How much of the set lies in each of these spans."""
    return length_before(intervals, end) - length_before(intervals, start)


def intersection(one: Intervals, other: Intervals) -> Intervals:
    own, theirs = overlapping(one, other)
    return Intervals(np.maximum(one.start[own], other.start[theirs]), np.minimum(one.end[own], other.end[theirs]))


def subtraction(one: Intervals, other: Intervals) -> Intervals:
    """The moments of `one` that are not in `other`."""
    limits = np.iinfo(np.int64)
    return intersection(one, Intervals(np.append(limits.min, other.end), np.append(other.start, limits.max)))


def overlapping(one: Intervals, other: Intervals) -> tuple[Times, Times]:
    """Every pair of stretches that overlap, as indices into each side. The stretches of a side may touch."""
    first = np.searchsorted(other.end, one.start, side="right")
    counts = np.maximum(np.searchsorted(other.start, one.end, side="left") - first, 0)
    own = np.repeat(np.arange(len(counts)), counts)
    return own, np.arange(len(own)) + (first - (np.cumsum(counts) - counts))[own]
