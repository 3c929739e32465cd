"""`.item()` and its kin, in bulk or making the host wait for the device."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.intervals import Intervals, joined
from stepscope.analysis.replay.replay import Change
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced
from stepscope.format.step_log import DATA, OPTIMIZER
from stepscope.link.roles import Role
from stepscope.read.trace import Mask

_MOST_CALLS_BETWEEN = 24  # Reads further apart than this are not of one loop.
_FEWEST_IN_BULK = 20

READS = Cause(
    "scalar-reads",
    "Values are read from tensors one at a time",
    (
        "A step reads {reads:n scalar} with .item() or its kin, which takes {cost:time}.",
        "{waits:if}The host waits for the device before it can launch more work.",
    ),
)
_REDUCE = "Reduce on tensors, as in `total += (a - b).abs().sum().detach()`, and read the result once, or now and then."
READ_ONCE = Remedy(_REDUCE, assumptions.REMOVED)
WAIT_ONCE = Remedy(_REDUCE, assumptions.DROPPED_WAIT)


def scalar_reads(seen: Traced) -> Iterator[Finding]:
    """Optimizers and loaders read counters of their own, which users cannot help."""
    timeline, calls = seen.timeline, seen.timeline.calls
    reads = (
        seen.has(Role.SCALAR_READ, rows=calls)
        & ~np.isin(timeline.phase, (DATA, OPTIMIZER))
        & seen.is_unexplained(calls)
    )
    loops, count = _loops(seen, reads), reads.sum() / seen.steps
    exhibit = seen.named(Shown.OPERATORS, calls[reads])
    syncs = np.flatnonzero(seen.has(Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.COPY_CALL))
    if len(syncs := syncs[np.append(reads, False)[timeline.call_holding(syncs)]]):
        whole, saved_us = (
            joined(loops, seen.inside(calls[reads])),
            seen.replayed_us(Change(*loops, dropped_syncs=syncs)),
        )
        figures, line = {"reads": count, "waits": True}, seen.commonest_line(whole)
        yield Finding(READS, WAIT_ONCE, exhibit, seen.traced_us(whole), figures, saved_us, frame=line, explains=loops)
    elif count >= _FEWEST_IN_BULK and seen.stage.idle_us is None:
        line = seen.commonest_line(loops)
        yield Finding(READS, READ_ONCE, exhibit, seen.sampled_us(loops), {"reads": count}, frame=line, explains=loops)


def _loops(seen: Traced, reads: Mask) -> Intervals:
    """The small calls between reads that follow each other closely."""
    at = np.flatnonzero(reads)
    close = np.diff(at) <= _MOST_CALLS_BETWEEN
    edges = np.zeros(len(reads) + 1, dtype=np.int64)
    edges[at[:-1][close] + 1] += 1
    edges[at[1:][close] + 1] -= 1
    return seen.around((np.cumsum(edges)[:-1] > 0) & seen.timeline.is_tiny)
