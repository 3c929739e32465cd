"""Reads the spans that a window has in compiled code."""

from collections import defaultdict
from functools import cache

import msgspec
import numpy as np

from stepscope.format.compiled import REPLAYED
from stepscope.format.window import WindowNotes
from stepscope.link.compiled.make_up import MakeUp
from stepscope.link.nesting import look_up, nearest, rows_of
from stepscope.link.nodes import makers
from stepscope.link.roles import COMPILED_MARKS, Role, Roles
from stepscope.link.window import Compiled, GraphRun, Kernel, Layer, Part
from stepscope.read.trace import NONE, Indices, Mask, Trace

_UNMARKED = "its generated code could not be marked"


def compiled_spans(
    trace: Trace,
    has: Roles,
    notes: WindowNotes | None,
    parent: Indices,
    is_node: Mask,
    layers: list[Layer],
    layer_of_name: Indices,
) -> Compiled | None:
    """Also enters in `layer_of_name` the layer that holds all of each graph. Damaged notes give None."""
    if notes is None or "compiled" not in notes:
        return None
    try:
        spans = _Spans(trace, has, MakeUp(notes["compiled"]), parent, layers, look_up(layer_of_name, trace.name))
        compiled, holders = spans.read(is_node)
    except (LookupError, ValueError, msgspec.ValidationError):
        trace.warnings.append("A window's notes of its compiled code are damaged, so that code has no layers inside.")
        return None
    layer_of_name[list(holders)] = list(holders.values())
    return compiled


class _Spans:
    def __init__(
        self, trace: Trace, has: Roles, make_up: MakeUp, parent: Indices, layers: list[Layer], called: Indices
    ) -> None:
        self._trace, self._has, self._make_up, self._parent, self._layers = trace, has, make_up, parent, layers
        self._notes = make_up.notes
        self._graph, self._code = (nearest(has(role), parent) for role in (Role.GRAPH_MARK, Role.CODE_MARK))
        self._open_layer = look_up(called, nearest(called != NONE, parent))  # The innermost that was called eagerly.
        self._stacks = cache(self._stacks_of_calls)
        names = np.unique(trace.name[has(*COMPILED_MARKS)]).tolist()
        number = np.zeros(len(trace.names), dtype=np.int32)
        number[names] = [int(trace.names[name].partition("#")[2].partition(" ")[0]) for name in names]
        self._number = number.take(trace.name)  # In a mark's label.

    def read(self, is_node: Mask) -> tuple[Compiled, dict[int, int]]:
        forward_of, unseen_backward = self._forward_codes(is_node)
        marked = {int(self._graph[row]) for row in forward_of.values()}
        replayed = set(self._graph[self._has(Role.GRAPH_LAUNCH)].tolist())
        runs, holders, calls, blind = [], {}, [], set()
        for row in rows_of(self._has(Role.GRAPH_MARK)).tolist():
            use, around = self._notes["graph_uses"][self._number[row]], int(self._open_layer[row])
            graph, name = self._notes["graphs"][use.graph], int(self._trace.name[row])
            if name not in holders:
                holders[name] = self._holder(int(self._number[row]), as_a_unit=row not in marked and around == NONE)
            inner = [each for each in use.layers if each not in (NONE, around, holders[name])]
            unseen = None if row in marked else graph["unseen"] or (REPLAYED if row in replayed else _UNMARKED)
            runs.append(GraphRun(row, graph["ends_at"], graph["is_resumed"], unseen if inner else None))
            whole = [holders[name]] * (use.layers.count(holders[name]) or not graph["is_resumed"])
            calls += [(row, layer) for layer in whole + inner * (row in marked) if layer not in (NONE, around)]
            blind.update(inner * (row in unseen_backward))
        kernels, kernel = self._kernels(forward_of)
        call_rows, call_layers = np.array(calls, dtype=np.int32).reshape(-1, 2).T
        return Compiled(runs, kernels, kernel, call_rows, call_layers, frozenset(blind)), holders

    def _forward_codes(self, is_node: Mask) -> tuple[dict[int, int], set[int]]:
        """For each row of code, that of its forward. Then the rows of the graphs whose backward ran with no spans."""
        trace, notes, rows = self._trace, self._notes, rows_of(self._has(Role.CODE_MARK))
        is_backward = np.array(
            [notes["codes"][notes["code_uses"][use].code]["is_backward"] for use in self._number[rows]], np.bool_
        )
        forward = rows[~is_backward & (self._graph[rows] != NONE)]
        # Autograd sees generated code as one function, whose node runs the code for backward.
        function = look_up(nearest(trace.sequence >= 0, self._parent), forward)
        by_function = {
            each: row for each, row in zip(function.tolist(), forward.tolist(), strict=True) if each > self._graph[row]
        }
        nodes = rows_of(is_node)
        made_by = zip(nodes.tolist(), makers(trace, self._has, nodes).tolist(), strict=True)
        by_node = {node: by_function[maker] for node, maker in made_by if maker in by_function}
        node_of = dict(
            zip(rows[is_backward].tolist(), nearest(is_node, self._parent)[rows[is_backward]].tolist(), strict=True)
        )
        found = {row: row for row in forward.tolist()} | {
            row: by_node[node] for row, node in node_of.items() if node in by_node
        }
        ran = {by_node[node] for node in set(node_of.values()) & by_node.keys()}
        return found, {int(self._graph[row]) for row in set(by_node.values()) - ran}

    def _kernels(self, forward_of: dict[int, int]) -> tuple[list[Kernel], Indices]:
        kernels: list[Kernel] = []
        places: dict[tuple[int, ...], tuple[int, int]] = {}
        first, count = np.zeros((2, len(self._trace) + 1), dtype=np.int32)
        for row, forward in forward_of.items():
            key = *self._number[[self._graph[forward], forward, row]].tolist(), int(self._open_layer[forward])
            if key not in places:
                new = self._kernels_of_code(*key)
                places[key] = len(kernels), len(new)
                kernels += new
            first[row], count[row] = places[key]
        launch = nearest(self._has(Role.LAUNCH_MARK), self._parent)
        code, number = look_up(self._code, launch), self._number[launch]
        return kernels, np.where(number < count[code], first[code] + number, np.int32(NONE))

    def _kernels_of_code(self, graph_use: int, forward_use: int, use: int, around: int) -> list[Kernel]:
        notes, stacks = self._notes, self._stacks(graph_use)
        graph = notes["graphs"][number := notes["graph_uses"][graph_use].graph]
        code, kernels = notes["codes"][notes["code_uses"][use].code], []
        for launch, shares in zip(code["launches"], self._make_up.of_launches(number, forward_use, use), strict=True):
            alike: dict[tuple[int, str, int], float] = defaultdict(float)
            for node, share in shares.items():
                alike[graph["calls"][node], graph["nodes"][node].operator, graph["lines"][node]] += share
            parts = [
                Part(
                    share,
                    stacks[call] or (around,) * (around != NONE),
                    operator,
                    notes["frames"][line] if line != NONE else None,
                )
                for (call, operator, line), share in alike.items()
            ]
            kernels.append(Kernel(*launch[:2], code["is_backward"], sorted(parts, key=lambda part: -part.share)))
        return kernels

    def _stacks_of_calls(self, graph_use: int) -> list[tuple[int, ...]]:
        """For each call of a module in a graph, the layers that are open. The last is for no call."""
        use = self._notes["graph_uses"][graph_use]
        callers = self._notes["graphs"][use.graph]["callers"]
        stacks: list[tuple[int, ...]] = [()] * (len(callers) + 1)
        for call, (caller, layer) in enumerate(zip(callers, use.layers, strict=True)):
            if not NONE <= layer < len(self._layers):
                raise IndexError(layer)
            stacks[call] = stacks[caller] + (layer,) * (layer != NONE)
        return stacks

    def _holder(self, graph_use: int, as_a_unit: bool) -> int:
        """The innermost layer that holds all of a graph by name. Where none does, a unit is still its model's."""
        graph, stacks = self._notes["graphs"][self._notes["graph_uses"][graph_use].graph], self._stacks(graph_use)
        used = {stacks[call][:1] for call, node in zip(graph["calls"], graph["nodes"], strict=True) if node.inputs}
        shared: list[int] | None = None
        for (outermost,) in used - {()}:
            lineage = [outermost]
            while (layer := self._layers[lineage[-1]].parent) != NONE:
                lineage.append(layer)
            shared = [each for each in lineage if shared is None or each in shared]
        if not shared or (() in used and not as_a_unit):
            return NONE
        return shared[-1 if () in used else 0]
