"""A stage's layers as a tree, each weighed by the time that bounds the step."""

from collections.abc import Sequence
from typing import NamedTuple

from stepscope.render.words.layer_tree import Branch, folded, grow, largest
from stepscope.render.words.view import View
from stepscope.tables.time import LayerRow, LayerStepRow

Rows = Sequence[LayerRow | LayerStepRow]
_MOST_LINES, _LEAST_SHARE = 8, 0.02
_DEEPEST = 100  # Python's own limit on recursion keeps real models well short of this.


class Tree(NamedTuple):
    roots: list[Branch]
    rest: list[Branch]  # The time in no layer.

    @property
    def weight(self) -> float:
        return sum(branch.weight for branch in (*self.roots, *self.rest))


def layer_tree(view: View, rows: Rows, fields: Sequence[str]) -> Tree:
    """Each branch's figures are these fields of its row."""
    types = {(row.model, row.name): row.type or "" for row in view.own(view.tables.layers)}
    side = "_device_us" if weighs_device(view, rows) else "_us"

    def branch(row: LayerRow | LayerStepRow) -> Branch:
        weight = sum(getattr(row, name) or 0 for name in (f"forward{side}", f"backward{side}", "exposed_comm_us"))
        figures, estimated = [getattr(row, name) for name in fields], (row.estimated or 0) * weight
        return Branch("in no layer", types[row.model, row.name], figures, weight, estimated=estimated)

    named = [row for row in rows if row.name is not None and row.name.count(".") < _DEEPEST]
    roots = grow((row.model or "", row.name or "", branch(row)) for row in named)
    return Tree(roots, [branch(row) for row in rows if row.name is None])


def in_short(tree: Tree) -> tuple[Tree, set[Branch]]:
    """With repeated blocks folded, and the branches of it that are worth a line."""
    roots, least = folded(tree.roots), _LEAST_SHARE * tree.weight
    return Tree(roots, [each for each in tree.rest if each.weight >= least / 4]), largest(roots, _MOST_LINES, least)


def weighs_device(view: View, rows: Rows) -> bool:
    is_host_bound = view.summary is not None and view.summary.bound_by == "host overhead"
    return not is_host_bound and any(row.forward_device_us for row in rows)
