"""A plain copy of a graph that Dynamo has traced. It is made in every process, whatever the cache holds."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from stepscope.format.compiled import INPUT
from stepscope.format.notes import Frame
from stepscope.record.patches.compiler.module_paths import ModulePaths

_VARYING_SIZE = 101
# Their first subgraph runs once, in their place.
_WRAPPING = re.compile(r"wrap(_with_\w+|_activation_checkpoint)?|tag_activation_checkpoint|autograd_function_apply")


class TracedNode(NamedTuple):
    operator: str
    inputs: list[int]
    elements: int
    stack: str  # As a traceback prints it.
    call: int  # Into `callers`, or -1.


class Graph:
    """It holds no tensor and no module."""

    def __init__(self, module: torch.fx.GraphModule, scopes: Mapping[str, Mapping[str, Any]]) -> None:
        self.nodes: list[TracedNode] = []
        self.callers: list[int] = []  # For each call of a module, the one around it.
        self.paths = ModulePaths()  # For each call too.
        self.ends_at: Frame | None = None
        self.is_resumed = False
        self.unseen: str | None = None
        calls: dict[str, int] = {}

        def call_of(node: torch.fx.Node) -> int:
            outer = -1
            for key, (path, kind) in (node.meta.get("nn_module_stack") or {}).items():
                if key not in calls:
                    calls[key] = len(self.callers)
                    self.callers.append(outer)
                    self.paths.add(path, kind, scopes)
                outer = calls[key]
            return outer

        self._call_of = call_of
        self._copy(module, None)
        del self._call_of

    def _copy(self, module: torch.fx.GraphModule, arguments: list[list[int]] | None) -> list[int]:
        """Returns the nodes that make its results."""
        made: dict[torch.fx.Node, list[int]] = {}
        given = iter(arguments or ())
        for node in module.graph.nodes:
            inputs = [index for each in node.all_input_nodes for index in made[each]]
            operator = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
            if node.op == "output":
                return inputs
            if node.op == "placeholder":
                made[node] = self._add(node, INPUT, []) if arguments is None else next(given, [])
            elif node.op == "get_attr":
                made[node] = []
            elif _WRAPPING.fullmatch(operator) and (body := _first_subgraph(module, node)):
                passed = [made[each] for each in node.args if isinstance(each, torch.fx.Node) and each.op != "get_attr"]
                made[node] = self._copy(body, passed)
            else:
                made[node] = self._add(node, operator.partition(".")[0], inputs)
        return []

    def _add(self, node: torch.fx.Node, operator: str, inputs: list[int]) -> list[int]:
        value = node.meta.get("example_value")
        value = value[0] if isinstance(value, tuple | list) and value else value
        # To print a symbolic size adds no guard, as to compute with it would.
        elements = elements_of(map(str, value.shape)) if isinstance(value, torch.Tensor) else 0
        stack, call = ("", -1) if operator == INPUT else (node.meta.get("stack_trace") or "", self._call_of(node))
        self.nodes.append(TracedNode(operator, inputs, elements, stack, call))
        return [len(self.nodes) - 1]


def elements_of(sizes: Iterable[str]) -> int:
    factors = (factor for size in sizes if size for factor in size.split("*"))
    return min(math.prod(int(each) if each.isdecimal() else _VARYING_SIZE for each in factors), 1 << 50)


def _first_subgraph(module: torch.fx.GraphModule, node: torch.fx.Node) -> torch.fx.GraphModule | None:
    found = (getattr(module, str(each.target), None) for each in node.all_input_nodes if each.op == "get_attr")
    return next((each for each in found if isinstance(each, torch.fx.GraphModule)), None)
