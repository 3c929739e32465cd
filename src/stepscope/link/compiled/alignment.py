"""Which of the operations that Dynamo traced each node of Inductor's graph was made from.

Lowering mostly keeps their order, and backward reverses it. So the two sequences are aligned, by a beam search. A
parameter, a saved tensor or a gradient pins a node down, and its line and its operator's name settle the rest.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from heapq import nsmallest
from typing import Any

from stepscope.format.compiled import INPUT, GeneratedCode, Node
from stepscope.link.compiled.fusion import source_of
from stepscope.link.compiled.operators import does_work, family_of, hands_on, is_product, is_view, may_lower_to

Owners = dict[int, int]  # By Inductor's node, Dynamo's.
_Clues = list[tuple[float, set[int]]]  # What it costs to choose an owner outside each set.
_Bounds = dict[int, tuple[float, float]]  # The first and the last owner that a node may have, negated in backward.

# What speaks against a choice, in points. They were set against Inductor's own record: see benchmarks/compiled.py.
_OTHER_PARAMETER, _OTHER_LINE, _OTHER_SAVED_TENSOR, _OUT_OF_ORDER = 8.0, 8.0, 3.0, 6.0
_OTHER_NAME = {True: 0.5, None: 1.5, False: 3.5}  # By whether the one may be lowered to the other.
_NO_WORK, _OTHER_SIZE = 0.5, 0.5
_STEP, _SKIPPED, _LEAP, _GOING_BACK, _TWICE = 0.1, 0.5, 3.0, 3.5, 2.5
_BEAM, _AHEAD = 6, 8


class Traced:
    """Dynamo's graph, ready to be searched."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.operations = [index for index, node in enumerate(nodes) if node.operator != INPUT]
        self.by_text: dict[int, list[int]] = defaultdict(list)
        self.by_family: dict[str, list[int]] = defaultdict(list)
        self.work_before = [0]  # For each node, the operations before it that surely leave a node.
        self._users: list[list[int]] = [[] for _ in nodes]
        self._all_users: dict[int, set[int]] = {}
        for index, node in enumerate(nodes):
            self.work_before.append(
                self.work_before[-1] + (node.elements > 0 and does_work(node) and not hands_on(node.operator))
            )
            for each in node.inputs:
                self._users[each].append(index)
        for index in self.operations:
            self.by_text[nodes[index].text].append(index)
            self.by_family[family_of(nodes[index].operator)].append(index)

    def users_of(self, index: int) -> set[int]:
        """Also through views and casts."""
        if index not in self._all_users:
            found, waiting = set(), [index]
            while waiting:
                new = [user for user in self._users[waiting.pop()] if user not in found]
                found.update(new)
                waiting += [user for user in new if hands_on(self.nodes[user].operator)]
            self._all_users[index] = found
        return self._all_users[index]


def forward_owners(traced: Traced, code: GeneratedCode, inputs: list[int]) -> Owners:
    users = {index: traced.users_of(node) for index, node in enumerate(inputs) if node >= 0}
    clues = {
        index: [(_OTHER_PARAMETER, users[each]) for each in _sources(code, node) if users.get(each)]
        for index, node in enumerate(code["nodes"])
        if does_work(node)
    }
    bounds = _bounds(code["nodes"], clues, range(len(code["nodes"])), direction=1)
    return _aligned(traced, code, clues, bounds, direction=1)


def backward_owners(
    traced: Traced, code: GeneratedCode, forward: GeneratedCode, inputs: list[int], of_forward: Owners
) -> Owners:
    in_forward = {name: index for index, name in enumerate(forward["names"]) if name}
    known: Owners = {}  # What backward computes again, or is handed.
    near: dict[int, tuple[float, set[int]]] = {}
    for index, (name, node) in enumerate(zip(code["names"], code["nodes"], strict=True)):
        if (same := in_forward.get(name)) is None or node.operator not in (INPUT, forward["nodes"][same].operator):
            continue
        if node.operator != INPUT and ("_default" in name or node.text != forward["nodes"][same].text):
            continue  # Each graph names what its own passes add.
        source = source_of(forward, same, through_casts=True)
        if source < len(inputs) and inputs[source] >= 0:
            near[index] = _OTHER_PARAMETER, traced.users_of(inputs[source])
        elif (owner := of_forward.get(source)) is not None:
            near[index] = _OTHER_SAVED_TENSOR, {owner, *traced.users_of(owner)}
        if same in of_forward and does_work(node):
            known[index] = of_forward[same]
    clues = {
        index: [near[each] for each in _sources(code, node) if each in near]
        for index, node in enumerate(code["nodes"])
        if does_work(node) and index not in known
    }
    for gradient, node_index in (
        zip(code["outputs"], inputs, strict=True) if len(code["outputs"]) == len(inputs) else ()
    ):
        if min(gradient, node_index) >= 0 and (source := source_of(code, gradient, through_casts=True)) in clues:
            clues[source].append((_OTHER_PARAMETER, traced.users_of(node_index)))
    of_gradients: dict[int, None] = {}
    for index, (name, node) in enumerate(zip(code["names"], code["nodes"], strict=True)):
        if name.startswith("tangents_") or any(each in of_gradients for each in node.inputs):
            of_gradients[index] = None
    # A product may add its result to any earlier gradient.
    apart = [node._replace(inputs=node.inputs[1:]) if node.operator == "addmm" else node for node in code["nodes"]]
    bounds = _bounds(apart, clues, list(of_gradients), direction=-1)
    return known | _aligned(traced, code, clues, bounds, direction=-1)


def _sources(code: GeneratedCode, node: Node) -> set[int]:
    return {source_of(code, each, through_casts=True) for each in node.inputs}


def _bounds(nodes: list[Node], clues: dict[int, _Clues], chosen: Sequence[int], direction: int) -> _Bounds:
    """A node's owner comes after those of the pinned nodes that feed it, and before those of the ones that it feeds."""
    earliest, latest = dict.fromkeys(chosen, -math.inf), dict.fromkeys(chosen, math.inf)
    for index in chosen:
        pins = [
            each * direction for points, owners in clues.get(index, ()) if points == _OTHER_PARAMETER for each in owners
        ]
        earliest[index] = max(
            [min(pins, default=-math.inf), *(earliest.get(each, -math.inf) for each in nodes[index].inputs)]
        )
        latest[index] = max(pins, default=math.inf)
    for index in reversed(chosen):
        for each in filter(latest.__contains__, nodes[index].inputs):
            latest[each] = min(latest[each], latest[index])
    return {index: (earliest[index], latest[index]) for index in chosen}


def _aligned(traced: Traced, code: GeneratedCode, clues: dict[int, _Clues], bounds: _Bounds, direction: int) -> Owners:
    if not (traced.operations and clues):
        return {}
    pinned = next((owners for each in clues.values() for _, owners in each if len(owners) == 1), ())
    start = next(iter(pinned), traced.operations[0 if direction > 0 else -1])
    # Points against, the owner, and the way there. A piece of a graph may begin anywhere near its first parameter.
    beam: list[tuple[float, int, Any]] = [
        (0.0, each, None) for each in _near(traced.operations, start, -direction, _AHEAD)
    ]
    beam.append((0.0, traced.operations[0 if direction > 0 else -1], None))
    nodes, last = code["nodes"], None
    for index, own in clues.items():
        node, family, extended = nodes[index], family_of(nodes[index].operator), []
        # One operation makes one node of its own name, or in backward some that lie side by side.
        repeats = last is not None and family_of(nodes[last].operator) == family
        repeats = repeats and (direction > 0 or last in _sources(code, node))
        earliest, latest = bounds.get(index, (-math.inf, math.inf))
        ends = [int(each * direction) for each in (earliest, latest) if math.isfinite(each)]
        for owner in _candidates(traced, node, own, [each[1] for each in beam], direction).union(ends):
            is_twice = repeats and family == family_of(traced.nodes[owner].operator)
            points, _, way = min(
                (points + _move(traced, before, owner, direction, is_twice), order, way)
                for order, (points, before, way) in enumerate(beam)
            )
            points += _OUT_OF_ORDER * (not earliest <= owner * direction <= latest)
            extended.append((points + _misfit(traced, node, own, owner), owner, (owner, way)))
        beam, last = nsmallest(_BEAM, extended, key=lambda each: (each[0], each[1] * direction)), index
    found, way = {}, beam[0][2]
    for index in reversed(clues):
        found[index], way = way
    return found


def _candidates(traced: Traced, node: Node, clues: _Clues, lasts: list[int], direction: int) -> set[int]:
    found, best = set(lasts), lasts[0]
    for last in lasts[:2]:
        found.update(_near(traced.operations, last, direction, _AHEAD))
    likely = [traced.by_family.get(family_of(node.operator), []), *(sorted(owners) for _, owners in clues)]
    for owners in (*likely, traced.by_text.get(node.text, []) if node.text >= 0 else []):
        found.update(_near(owners, best, direction, 4), _near(owners, best, -direction, 2))
    return found


def _near(ordered: Sequence[int], start: int, direction: int, count: int) -> Iterable[int]:
    """The first few from `start` on."""
    place = bisect_left(ordered, start + (direction < 0))
    return ordered[place : place + count] if direction > 0 else ordered[max(place - count, 0) : place]


def _move(traced: Traced, last: int, owner: int, direction: int, is_twice: bool) -> float:
    if owner == last:
        return _TWICE * is_twice
    if (owner - last) * direction < 0:
        return _GOING_BACK
    skipped = traced.work_before[max(last, owner)] - traced.work_before[min(last, owner) + 1]
    return min(_STEP + _SKIPPED * skipped, _LEAP)


def _misfit(traced: Traced, node: Node, clues: _Clues, owner: int) -> float:
    chosen = traced.nodes[owner]
    sizes = chosen.elements, *(traced.nodes[each].elements for each in chosen.inputs)
    return (
        sum(points for points, owners in clues if owner not in owners)
        + _OTHER_LINE * (node.text >= 0 and node.text != chosen.text and node.text in traced.by_text)
        + _other_name(chosen.operator, node.operator)
        + _NO_WORK * (is_view(chosen.operator) or not chosen.elements)
        + _OTHER_SIZE * (node.elements not in sizes)
    )


@cache
def _other_name(traced: str, lowered: str) -> float:
    if family_of(traced) == family_of(lowered):
        return 0
    may = may_lower_to(traced, lowered)
    return _OTHER_PARAMETER if may is False and is_product(lowered) else _OTHER_NAME[may]
