"""Transfer between ranks that no computing hides. Waiting for a late rank is the straggler's."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stepscope.findings import assumptions
from stepscope.findings.evidence import Job
from stepscope.findings.exhibit import Exhibit, Shown
from stepscope.findings.finding import Cause, Finding, Remedy

_SMALL_BYTES = 256 * 1024  # Below this, a call costs its latency and not its size.
_MANY_CALLS = 20
_ACCUMULATES = 2  # Rounds of exchange in one update.

EXPOSED = Cause(
    "exposed-communication",
    "Communication is not hidden behind computing",
    (
        "Collectives run for {cost:time} a step with nothing computing. Most of their time is {name}.",
        "The largest moves {largest:size}.",
        "Gradients are exchanged in {rounds:n backward pass/backward passes} of each update.",
        "A step has {small_calls:n small call}.",
        "{is_one_sided:if}Not every rank's side of it is in the traces, so some may be waiting for a late rank.",
    ),
)
NO_SYNC = Remedy(
    "Run all but the last micro-batch of an update inside `with model.no_sync():`.", assumptions.FEWER_EXCHANGES
)
JOIN = Remedy(
    "Join the tensors and reduce them in one call, or let DistributedDataParallel do so.", assumptions.FEWER_EXCHANGES
)
_SHARDED = (
    "Keep parameters through backward with `fully_shard(layer, reshard_after_forward=False)`, or shard within a node."
)
_ADVICE = {
    # torch refuses the hook for bfloat16 on any backend but NCCL.
    "all_reduce": "Do more work for each exchange, with a larger batch. Under DistributedDataParallel, halve the "
    "gradients with `model.register_comm_hook(None, default_hooks.fp16_compress_hook)`, where `default_hooks` is from "
    "`torch.distributed.algorithms.ddp_comm_hooks`.",
    "all_gather": f"Overlap it with computing. Under FSDP2: {_SHARDED}",
    "reduce_scatter": "Do more work for each exchange, with a larger batch, or reduce in 16 bits.",
    "broadcast": "If these are DDP's buffers, give it `broadcast_buffers=False`. Else broadcast less often.",
    "barrier": "Remove the barrier from the loop: collectives keep the ranks in step already.",
    None: "Start it early with `async_op=True`, do other work before waiting for it, or send a smaller type.",
}
REMEDIES = {name: Remedy(text, assumptions.SMALLER_EXCHANGES) for name, text in _ADVICE.items()}


def exposed_communication(job: Job) -> Iterator[Finding]:
    balance, rows = job.balance, [row for row in job.tables.collectives if row.stage == job.stage]
    if not rows or not (avoidable_us := balance.exposed_us):
        return
    costs: Counter[str] = Counter()
    for row in rows:
        costs[row.name] += round(row.calls * row.ranks * (row.transfer_us or row.total_us))
    name = costs.most_common(1)[0][0]
    own = [row for row in rows if row.name == name]
    calls = sum(row.calls * row.ranks for row in own) / len(balance.traced) / len(balance.transfer_us)
    largest, rounds = (
        max(row.bytes or 0 for row in own),
        np.median([traced.gradient_rounds for traced in balance.traced]),
    )
    remedy = REMEDIES.get(name, REMEDIES[None])
    figures: dict[str, object] = {"name": name, "largest": largest or None}
    if name == "all_reduce" and rounds >= _ACCUMULATES:
        remedy, figures["rounds"], avoidable_us = NO_SYNC, rounds, avoidable_us * (1 - 1 / rounds)
    elif name == "all_reduce" and calls >= _MANY_CALLS and largest < _SMALL_BYTES:
        remedy, figures["small_calls"] = JOIN, calls
    if any(row.wait_us is None or row.ranks < (row.group_size or 0) for row in own):
        remedy, figures["is_one_sided"] = remedy._replace(share=assumptions.UNMATCHED_EXCHANGES), True
    yield Finding(EXPOSED, remedy, Exhibit(Shown.COLLECTIVES, (name,)), balance.exposed_us, figures, avoidable_us)
