"""An update that loops over parameters."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.intervals import intersection, length_within, subtraction
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced
from stepscope.format.about import Optimizer
from stepscope.format.notes import Frame
from stepscope.format.step_log import OPTIMIZER
from stepscope.link.names import optimizer_type
from stepscope.link.roles import Role
from stepscope.read.trace import Times

_FEWEST_CALLS = 8
# A fused update still visits each tensor in Python, and each element once. Both are in unfused calls.
_FUSED_CALLS_PER_TENSOR, _FUSED_PASSES, _USUAL_CALLS_PER_TENSOR = 1.6, 6, 8
# For a trace that holds only an optimizer's name: what torch's own of that name take.
_TAKE_FUSED = ("Adam", "AdamW", "SGD")
_TAKE_FOREACH = (*_TAKE_FUSED, "Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
_TAKE_NEITHER = ("LBFGS", "SparseAdam", "Muon")

LOOP = Cause(
    "unfused-optimizer",
    "The optimizer updates one parameter at a time",
    ("An update of {type} makes {calls:n operator call}, and takes {cost:time}.", "It has {tensors:n tensor}."),
)
_FUSE = "Give {type} `fused=True`, in place of any foreach option."
FUSE_CALLS = Remedy(_FUSE, assumptions.FUSED_CALLS, "fused-optimizer")
FUSE_PASSES = Remedy(_FUSE, assumptions.FUSED_PASSES, "fused-optimizer")
FOREACH = Remedy("Give {type} `foreach=True`.", assumptions.BATCHED_UPDATE, "fused-optimizer")
REWRITE = Remedy(
    "{type} has no faster path to switch on. Have it update many parameters with each call, as by stacking "
    "those of one shape.",
    assumptions.BATCHED_UPDATE,
)


def unfused_optimizer(seen: Traced) -> Iterator[Finding]:
    """Each type of optimizer is judged by the calls inside its own updates."""
    updates = np.flatnonzero(seen.has(Role.UPDATE))
    inner = updates[~np.isin(updates, seen.window.parent[updates])]  # One may wrap another.
    for name in np.unique(seen.trace.name[inner]):
        yield from _of_type(seen, optimizer_type(seen.trace.names[name]), inner[seen.trace.name[inner] == name])


def _of_type(seen: Traced, kind: str, updates: Times) -> Iterator[Finding]:
    timeline, on_device = seen.timeline, seen.stage.idle_us is not None
    whole = intersection(seen.inside(updates), seen.during(OPTIMIZER))
    own = length_within(whole, timeline.start, timeline.end) > 0
    known = [each for each in seen.stage.facts.get("optimizers", []) if each.get("type") == kind]
    by_name = Optimizer(
        can_fuse=kind in _TAKE_FUSED, can_foreach=kind in _TAKE_FOREACH, is_torchs=kind in _TAKE_NEITHER
    )
    facts = by_name | (known[0] if known else Optimizer())
    can_fuse = facts["can_fuse"] and not seen.has(Role.SPARSE).any()
    is_batched, is_fused = (
        seen.has(role, rows=timeline.calls[own]).any() for role in (Role.FOREACH, Role.FUSED_UPDATE)
    )
    calls, tensors = own.sum() / seen.steps, sum(each.get("tensors", 0) for each in known)
    has_nothing_better = facts["is_torchs"] and not (can_fuse or facts["can_foreach"])
    if calls < _FEWEST_CALLS or is_fused or has_nothing_better or (is_batched and (on_device or not can_fuse)):
        return
    per_tensor = calls / tensors if tensors and not is_batched else _USUAL_CALLS_PER_TENSOR
    small = subtraction(whole, large := seen.inside(timeline.calls[own & ~timeline.is_tiny]))
    small_us, large_us = seen.untraced_us(small), seen.untraced_us(large)
    calls_us = seen.exposed_us(small, small_us, kept=min(_FUSED_CALLS_PER_TENSOR / per_tensor, 1))
    passes_us = large_us * max(1 - _FUSED_PASSES / per_tensor, 0) * (can_fuse and not on_device)
    remedy = FUSE_CALLS if calls_us > passes_us else FUSE_PASSES
    remedy = remedy if can_fuse else FOREACH if facts["can_foreach"] else REWRITE
    figures = {"type": kind, "calls": calls, "tensors": tensors or None}
    frame = Frame.from_site(facts.get("site"))
    exhibit, cost_us = seen.named(Shown.SPANS, updates), small_us + large_us
    yield Finding(
        LOOP, remedy, exhibit, cost_us, figures, calls_us + passes_us, frame=frame, subject=kind, explains=whole
    )
