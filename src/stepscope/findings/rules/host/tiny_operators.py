"""Operators that cost more to call than to run."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from stepscope.analysis.grouping import grouped_sums
from stepscope.analysis.intervals import Intervals, joined, length, subtraction
from stepscope.analysis.time.bound import HOST_OVERHEAD
from stepscope.findings import assumptions
from stepscope.findings.exhibit import Shown
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.traced import Traced
from stepscope.format.step_log import BACKWARD, FORWARD, OTHER
from stepscope.link.roles import Role
from stepscope.link.window import Layer
from stepscope.read.trace import NONE, Mask

_LOOP_REPEATS = 16  # Of one operator in a step, in one layer.
_FEWEST_CALLS = 100
_MOST_LOOPS = 3
_MOST_UPKEEP_NS = 4_000  # For a node. Longer gaps in backward are waits, as for other ranks.
_MOST_OF_THE_CALLS = 0.7

LOOP = Cause(
    "tiny-operators",
    "{who} loops over tiny operators",
    (
        "It calls {calls:n operator} a step, which take {cost:time}.",
        "That counts {others:n layer} like it.",
        "{is_recurrent:if}Each pass needs the result of the last.",
    ),
)
SPREAD = Cause(
    "tiny-operators",
    "Small operators keep the host busy",
    ("{calls:n operator} a step cost more to call than to run, and take {cost:time} of the host's time.",),
)
_BUILT_IN = "a built-in layer such as `nn.GRU(inputs, hidden, batch_first=True)`"
VECTORISE = Remedy("Its passes are independent, so work on the whole tensor at once.", assumptions.VECTORISED_LOOP)
FUSE_RECURRENCE = Remedy(
    f"Use {_BUILT_IN}, or move what does not depend on the last pass out of the loop.", assumptions.FUSED_RECURRENCE
)
EITHER = Remedy(
    f"If its passes are independent, work on the whole tensor at once. If not, use {_BUILT_IN}.",
    assumptions.UNKNOWN_LOOP,
)
COMPILE = Remedy(
    "Use larger batches, or fuse operators with `torch.compile(model)`.", assumptions.COMPILED_MODEL, "compile"
)
USE_GRAPHS = Remedy(
    'Use larger batches, or launch CUDA graphs with `torch.compile(model, mode="reduce-overhead")`.',
    assumptions.CUDA_GRAPHS,
)


def loops(seen: Traced) -> Iterator[Finding]:
    """Layers of one type are one finding, as one change mends them all."""
    window, calls, tiny = seen.window, seen.timeline.calls, _tiny_calls(seen)
    forward = calls[tiny & ~window.is_backward[calls] & (seen.timeline.phase != BACKWARD)]
    by_type: dict[str | None, Counter[int]] = defaultdict(Counter)
    for (layer, _), (count,) in grouped_sums(
        (window.layer[forward], seen.trace.name[forward]), (np.ones(len(forward)),)
    ):
        # Without layers, the repeats of a whole model would look like one loop.
        if count >= _LOOP_REPEATS * seen.steps and (layer != NONE or (window.notes and window.layers)):
            by_type[None if layer == NONE else window.layers[layer].type][layer] += int(count)
    for kind, layers in sorted(by_type.items(), key=lambda item: -item[1].total())[:_MOST_LOOPS]:
        chosen, first = tiny & np.isin(window.layer[calls], list(layers)), layers.most_common(1)[0][0]
        if (count := chosen.sum() / seen.steps) >= _FEWEST_CALLS:
            stretches, is_recurrent = _with_upkeep(seen, chosen), _is_recurrent(seen, first)
            cost_us = seen.untraced_us(stretches)
            figures = {"calls": count, "others": len(layers) - 1 or None, "is_recurrent": is_recurrent}
            yield Finding(
                LOOP,
                {False: VECTORISE, True: FUSE_RECURRENCE, None: EITHER}[is_recurrent],
                seen.layers_in(seen.inside(calls[chosen])),
                cost_us,
                figures | {"who": "A layer" if kind else "The program"},
                seen.exposed_us(stretches, cost_us),
                layer=window.layers[first] if kind else None,
                frame=seen.commonest_line(seen.around(chosen & (seen.timeline.phase != BACKWARD))),
                subject=kind,
                explains=stretches,
            )


def whole_model(seen: Traced) -> Iterator[Finding]:
    tiny = _tiny_calls(seen)
    if seen.stage.bound.work_by == HOST_OVERHEAD and (count := tiny.sum() / seen.steps) >= _FEWEST_CALLS:
        cost_us, remedy = (
            seen.untraced_us(stretches := seen.around(tiny)),
            COMPILE if seen.stage.idle_us is None else USE_GRAPHS,
        )
        exposed_us, layer = seen.exposed_us(stretches, cost_us), _holder_of_most(seen, tiny)
        exhibit = seen.named(Shown.OPERATORS, seen.timeline.calls[tiny])
        yield Finding(SPREAD, remedy, exhibit, cost_us, {"calls": count}, exposed_us, layer=layer, explains=stretches)


def _tiny_calls(seen: Traced) -> Mask:
    timeline = seen.timeline
    return np.asarray(
        timeline.is_tiny & np.isin(timeline.phase, (FORWARD, BACKWARD, OTHER)) & seen.is_unexplained(timeline.calls)
    )


def _is_recurrent(seen: Traced, layer: int) -> bool | None:
    """Whether one of the layer's autograd nodes is found at many depths of the graph. None with no graph to tell."""
    graph = seen.window.notes and seen.window.notes.get("graph")
    depth_of = dict(zip(graph["sequences"], graph["depths"], strict=False)) if graph else {}
    nodes = np.flatnonzero(seen.has(Role.NODE) & (seen.window.layer == layer))
    depths: dict[int, list[int]] = defaultdict(list)
    for name, sequence in zip(seen.trace.name[nodes].tolist(), seen.trace.sequence[nodes].tolist(), strict=True):
        depths[name] += [depth_of[sequence]] if sequence in depth_of else []
    repeated = [len(set(each)) for each in depths.values() if len(each) >= _LOOP_REPEATS]
    return max(repeated) >= _LOOP_REPEATS if repeated else None


def _with_upkeep(seen: Traced, chosen: Mask) -> Intervals:
    """The calls, and their nodes' share of the time in which autograd walks the graph and then frees it."""
    in_backward = seen.timeline.phase == BACKWARD
    nodes, gaps = (chosen & in_backward).sum(), subtraction(seen.during(BACKWARD), seen.around(in_backward))
    share = min(nodes / max(in_backward.sum(), 1), nodes * _MOST_UPKEEP_NS / max(length(gaps), 1))
    return joined(
        seen.around(chosen), Intervals(gaps.start, gaps.start + ((gaps.end - gaps.start) * share).astype(int))
    )


def _holder_of_most(seen: Traced, chosen: Mask) -> Layer | None:
    """The deepest layer that holds most of these calls."""
    counts: Counter[Layer] = Counter()
    for index, count in enumerate(np.bincount(seen.window.layer[seen.timeline.calls[chosen]] + 1)[1:].tolist()):
        while index != NONE:
            counts[layer := seen.window.layers[index]] += count
            index = layer.parent
    most = [layer for layer, count in counts.items() if count > _MOST_OF_THE_CALLS * chosen.sum()]
    return max(most, key=lambda layer: len(layer.name), default=None)
