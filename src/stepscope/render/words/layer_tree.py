"""Layers as a tree, made short: repeated blocks folded, and small ones left out."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from statistics import median_low

_NUMBER = re.compile(r"\d{1,9}(?![^_])")
_IN_A_ROW_TO_FOLD, _SCATTERED_TO_FOLD = 3, 6
_OUTLIER = 2  # A block that takes this many times its siblings' median keeps a line of its own.
_NEARLY_ALL = 0.95


@dataclass(eq=False)
class Branch:
    label: str
    type: str
    figures: list[float | None]
    weight: float  # The time that it is ranked by.
    children: list["Branch"] = field(default_factory=list)
    repeats: int = 1
    estimated: float = 0.0  # Of its weight.
    members: list[tuple[str, str]] = field(default_factory=list)  # The model and name of each layer that it sums.


def grow(layers: Iterable[tuple[str, str, Branch]]) -> list[Branch]:
    """Takes each layer's model and name, and hangs it from the nearest one above it by name."""
    by_name = {(model, name): branch for model, name, branch in layers}
    roots: list[Branch] = []
    for (model, name), branch in by_name.items():
        above, parent, branch.members = name, None, [(model, name)]
        while above and parent is None:
            above = above.rpartition(".")[0]
            parent = by_name.get((model, above))
        branch.label = name.removeprefix(above).lstrip(".") or model
        (roots if parent is None else parent.children).append(branch)
    return roots


def folded(siblings: list[Branch]) -> list[Branch]:
    alike = defaultdict(list)
    for branch in siblings:
        alike[_shape(branch)].append(branch)
    stand_ins: dict[Branch, Branch | None] = {}
    for group in alike.values():
        usual = median_low(branch.weight for branch in group)
        group = [branch for branch in group if branch.weight <= _OUTLIER * usual]
        if _are_repeats(group):
            stand_ins.update(dict.fromkeys(group))
            stand_ins[group[0]] = replace(_sum(group), label=_label_of_all(group), repeats=len(group))
    kept = filter(None, (stand_ins.get(branch, branch) for branch in siblings))
    return [_joined(replace(branch, children=folded(branch.children))) for branch in kept]


def largest(roots: list[Branch], most: int, least_weight: float) -> set[Branch]:
    """The heaviest branches, each with all those above it."""
    order = count()
    reachable = [(-branch.weight, next(order), branch) for branch in roots]
    heapq.heapify(reachable)
    chosen: set[Branch] = set()
    while reachable and len(chosen) < most and (not chosen or -reachable[0][0] >= least_weight):
        branch = heapq.heappop(reachable)[2]
        chosen.add(branch)
        for child in branch.children:
            heapq.heappush(reachable, (-child.weight, next(order), child))
    return chosen


def _are_repeats(alike: list[Branch]) -> bool:
    """Plain layers of one type, such as a network's convolutions, are seldom repeats unless many or in a row."""
    if alike[0].children or alike[0].label == alike[-1].label:
        return len(alike) > 1
    return len(alike) >= (_SCATTERED_TO_FOLD if "*" in _label_of_all(alike) else _IN_A_ROW_TO_FOLD)


def _shape(branch: Branch) -> tuple[object, ...]:
    return _NUMBER.sub("*", branch.label), branch.type, *map(_shape, branch.children)


def _sum(group: list[Branch]) -> Branch:
    """Of branches of one shape."""
    labels = {branch.label for branch in group}
    columns = zip(*(branch.figures for branch in group), strict=True)
    return Branch(
        label=labels.pop() if len(labels) == 1 else _NUMBER.sub("*", group[0].label),
        type=group[0].type,
        figures=[None if None in column else sum(filter(None, column)) for column in columns],
        weight=sum(branch.weight for branch in group),
        estimated=sum(branch.estimated for branch in group),
        members=[member for branch in group for member in branch.members],
        children=[_sum(list(children)) for children in zip(*(branch.children for branch in group), strict=True)],
    )


def _label_of_all(group: list[Branch]) -> str:
    numbers = [_NUMBER.findall(branch.label) for branch in group]
    pattern = _NUMBER.split(group[0].label)
    label = pattern[0]
    for column, rest in zip(zip(*numbers, strict=False), pattern[1:], strict=False):
        values = sorted({int(number) for number in column})
        is_unbroken = values[-1] - values[0] == len(values) - 1
        label += (column[0] if len(values) == 1 else f"{values[0]}-{values[-1]}" if is_unbroken else "*") + rest
    return label


def _joined(branch: Branch) -> Branch:
    """A layer that is little but one child, such as a list of blocks, shares that child's line."""
    children = []
    for child in branch.children:
        heaviest = max(child.children, key=lambda inner: inner.weight, default=None)
        if heaviest is not None and heaviest.weight >= _NEARLY_ALL * child.weight > 0:
            child = replace(heaviest, label=f"{child.label}.{heaviest.label}", repeats=child.repeats * heaviest.repeats)
        children.append(child)
    return replace(branch, children=children)
