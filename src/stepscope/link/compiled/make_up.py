"""What each launch of a window's compiled code is made of, in the operations that the program wrote."""

from collections import Counter
from functools import cache

import msgspec

from stepscope.format.compiled import CompiledNotes
from stepscope.link.compiled.alignment import Owners, Traced, backward_owners, forward_owners
from stepscope.link.compiled.fusion import nodes_of_launches
from stepscope.link.compiled.operators import cost_of

Shares = dict[int, float]  # By Dynamo's node. They add up to 1, or there are none.


class MakeUp:
    def __init__(self, notes: CompiledNotes) -> None:
        self.notes = notes = msgspec.convert(notes, CompiledNotes)
        for nodes in (each["nodes"] for each in (*notes["graphs"], *notes["codes"])):
            if any(not 0 <= each < index for index, node in enumerate(nodes) for each in node.inputs):
                raise ValueError("A node comes before its input.")
        if any(outer >= index for graph in notes["graphs"] for index, outer in enumerate(graph["callers"])):
            raise ValueError("A call comes before its caller.")
        self._traced = cache(lambda graph: Traced(notes["graphs"][graph]["nodes"]))
        self._members = cache(lambda code: nodes_of_launches(notes["codes"][code]))
        self._owners: dict[tuple[int, int, int], Owners] = {}

    def of_launches(self, graph: int, forward_use: int, use: int) -> list[Shares]:
        """`use` is that of the forward code itself, or of its backward."""
        code = self.notes["code_uses"][use].code
        nodes, owners, found = self.notes["codes"][code]["nodes"], self.owners(graph, forward_use, use), []
        for members in self._members(code):
            costs: Counter[int] = Counter()
            for member in filter(owners.__contains__, members):
                costs.update({owners[member]: cost_of(nodes[member], nodes)})
            total = costs.total()
            found.append({owner: cost / total for owner, cost in costs.items() if cost})
        return found

    def owners(self, graph: int, forward_use: int, use: int) -> Owners:
        if (key := (graph, forward_use, use)) not in self._owners:
            traced, codes, uses = self._traced(graph), self.notes["codes"], self.notes["code_uses"]
            forward, inputs = codes[uses[forward_use].code], uses[forward_use].inputs
            if use == forward_use:
                self._owners[key] = forward_owners(traced, forward, inputs)
            else:
                of_forward = self.owners(graph, forward_use, forward_use)
                self._owners[key] = backward_owners(traced, codes[uses[use].code], forward, inputs, of_forward)
        return self._owners[key]
