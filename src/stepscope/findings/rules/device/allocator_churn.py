"""Memory asked of the driver, or handed back to it, step after step."""

from collections.abc import Iterator

from stepscope.analysis.host import runtime_calls
from stepscope.analysis.replay.replay import Change
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced
from stepscope.link.roles import Role

CHURN = Cause(
    "allocator-churn",
    "Device memory is allocated afresh in every step",
    (
        "A step spends {cost:time} in {calls:n call} to the driver for memory.",
        "{releases:if}Giving it back waits for the device.",
    ),
)
KEEP_THE_CACHE = Remedy(
    "Take `torch.cuda.empty_cache()` out of the loop. If it is not there, memory is nearly full: lower the batch "
    "size, or set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.",
    assumptions.DROPPED_WAIT,
)
REUSE_BLOCKS = Remedy(
    "Pad batches to a few fixed shapes, so that torch can reuse its cached blocks, and keep no tensors from "
    "earlier steps.",
    assumptions.DEFERRED_WAIT,
)


def allocator_churn(seen: Traced) -> Iterator[Finding]:
    calls = runtime_calls(seen.window)
    calls = calls[seen.has(Role.ALLOCATION, Role.RELEASE, rows=calls)]
    calls = calls[seen.is_unexplained(calls)]
    steps, releases = len(set(seen.window.step[calls].tolist())), bool(seen.has(Role.RELEASE, rows=calls).any())
    # A cache that is still filling asks in a few steps, and then no more.
    if 2 * steps > seen.steps and (steps > 1 or releases):
        stretches, figures = seen.inside(calls), {"calls": len(calls) / seen.steps, "releases": releases}
        remedy, saved_us = (
            KEEP_THE_CACHE if releases else REUSE_BLOCKS,
            seen.replayed_us(Change(*stretches, dropped_syncs=calls)),
        )
        line, exhibit = seen.commonest_line(stretches), seen.named(Shown.SPANS, calls)
        cost_us = seen.traced_us(stretches)
        yield Finding(CHURN, remedy, exhibit, cost_us, figures, saved_us, frame=line, explains=stretches)
