"""Copies between host and device that stop the host until the device has caught up."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.host import runtime_calls
from stepscope.analysis.replay.dependencies import copy_blocks_host
from stepscope.analysis.replay.replay import Change
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced
from stepscope.link.roles import Role
from stepscope.read.trace import NONE, Times

COPIES = Cause(
    "blocking-copy",
    "Copies make the host wait for the device",
    (
        "The host launches nothing for {cost:time} of a step, during {copies:n blocking copy/blocking copies}.",
        "That moves {moved:size}.",
        "{is_pageable:if}The memory is pageable.",
    ),
)
SEND_AHEAD = Remedy(
    "Give the DataLoader `pin_memory=True`, and copy with `batch.to(device, non_blocking=True)`. "
    "Make constants on the device once, outside the loop.",
    assumptions.DROPPED_WAIT,
    "pinned-memory",
)
FETCH_LATER = Remedy("Keep results on the device, and fetch them every so many steps.", assumptions.DEFERRED_WAIT)


def blocking_copy(seen: Traced) -> Iterator[Finding]:
    for direction, remedy in ((Role.TO_DEVICE, SEND_AHEAD), (Role.TO_HOST, FETCH_LATER)):
        copies, calls = _blocking(seen, direction)
        if len(copies) and seen.could_matter(seen.traced_us(seen.inside(calls))):
            moved, stretches = seen.trace.bytes_of(copies).sum() / seen.steps, seen.inside(calls)
            figures = {"copies": len(copies) / seen.steps, "moved": None if np.isnan(moved) else moved}
            figures["is_pageable"] = bool(2 * seen.has(Role.PAGEABLE, rows=copies).sum() > len(copies))
            cost_us, saved_us = seen.traced_us(stretches), seen.replayed_us(Change(dropped_syncs=calls))
            line, exhibit = seen.commonest_line(stretches), seen.named(Shown.COPIES, copies)
            yield Finding(
                COPIES,
                remedy,
                exhibit,
                cost_us,
                figures,
                saved_us,
                frame=line,
                subject=direction.name,
                explains=stretches,
            )


def _blocking(seen: Traced, direction: Role) -> tuple[Times, Times]:
    """The copies, and the calls in which the host waits for them."""
    window, calls = seen.window, runtime_calls(seen.window)
    copies = np.flatnonzero(seen.has(direction) & window.in_whole_step & (window.operator != NONE))
    # Other operators, such as `item` and `nonzero`, copy because they need the answer.
    copies = copies[seen.has(Role.COPY, rows=window.operator[copies]) & np.isin(window.launch[copies], calls)]
    copies = copies[seen.is_unexplained(window.operator[copies].astype(np.int64))]
    # Without non_blocking=True, torch follows the copy with a sync.
    syncs = calls[seen.has(Role.STREAM_SYNC, rows=calls)]
    syncs = syncs[np.isin(window.operator[syncs], window.operator[copies])]
    copies = copies[copy_blocks_host(window, copies) | np.isin(window.operator[copies], window.operator[syncs])]
    return copies, np.append(window.launch[copies], syncs)
