"""One window's spans in compiled code: around each graph, each generated function, and each launch in that."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from stepscope.format.compiled import INPUT, CodeUse, CompiledNotes, GraphUse
from stepscope.format.window import CODE_PREFIX, GRAPH_PREFIX
from stepscope.record.models.compiled.lowered_graph import read_graph
from stepscope.record.models.compiled.marked_code import SPANS, marked
from stepscope.record.models.compiled.notes import Prepared, compiled_notes
from stepscope.record.patches.compiler.frames import looking_on
from stepscope.record.patches.compiler.graphs import Source, generated
from stepscope.record.patches.compiler.traced_graph import Graph
from stepscope.record.patches.hook_state import TraceSpan, hook_state
from stepscope.record.patches.torch_private import hidden_from_dynamo, parts_of

LayerOf = Callable[[nn.Module | None], int]
OpenSpan = Callable[[str], TraceSpan]

_prepared: "weakref.WeakKeyDictionary[FunctionType, Prepared | None]" = weakref.WeakKeyDictionary()


@hidden_from_dynamo
class CompiledMarks:
    def __init__(self, open_span: OpenSpan, layer_of: LayerOf) -> None:
        self._open_span, self._layer_of, self._thread = open_span, layer_of, threading.get_ident()
        self._originals: weakref.WeakKeyDictionary[FunctionType, CodeType] = weakref.WeakKeyDictionary()
        self._graphs: dict[Graph, int] = {}
        self._codes: dict[Prepared, int] = {}
        self._graph_uses: dict[tuple[int, tuple[int, ...]], int] = {}
        self._code_uses: dict[tuple[int, tuple[int, ...]], int] = {}
        self._use_by_roots: dict[tuple[object, ...], int] = {}
        self._arguments: dict[int, int] = {}  # Of the graph that is running: each one's node, by its id.
        hook_state.graph_marks = self
        self.mark_generated_code()

    def mark_generated_code(self) -> None:
        for function, source in list(generated.items()):
            if function not in _prepared:
                _prepared[function] = looking_on(_prepare, function, source)
            if function not in self._originals and (prepared := _prepared[function]) is not None:
                self._originals[function], function.__code__ = function.__code__, prepared.marked.code

    @contextmanager
    def graph_runs(self, graph: Graph, roots: list[Any], arguments: tuple[Any, ...]) -> Iterator[None]:
        if threading.get_ident() != self._thread:
            yield
            return
        outer, self._arguments = self._arguments, looking_on(_nodes_by_id, graph, arguments) or {}
        try:
            with self._open_span(f"{GRAPH_PREFIX}{self._use_of(graph, roots)}"):
                yield
        finally:
            self._arguments = outer

    @contextmanager
    def code_runs(self, prepared: Prepared, arguments: Sequence[Any]) -> Iterator[OpenSpan]:
        # On a GPU, backward has threads of its own.
        if threading.get_ident() != self._thread and not prepared.is_backward:
            yield nullcontext
            return
        inputs = () if prepared.is_backward else tuple(self._arguments.get(id(each), -1) for each in arguments)
        key = self._codes.setdefault(prepared, len(self._codes)), inputs
        with self._open_span(f"{CODE_PREFIX}{self._code_uses.setdefault(key, len(self._code_uses))}"):
            yield self._open_span

    def close(self) -> CompiledNotes | None:
        hook_state.graph_marks = None
        for function, code in list(self._originals.items()):
            function.__code__ = code
        if not self._graphs:
            return None
        graph_uses = [GraphUse(graph, list(layers)) for graph, layers in self._graph_uses]
        code_uses = [CodeUse(code, list(inputs)) for code, inputs in self._code_uses]
        return compiled_notes(list(self._graphs), list(self._codes), graph_uses, code_uses)

    def _use_of(self, graph: Graph, roots: list[Any]) -> int:
        key = graph, *map(id, roots), *map(self._layer_of, roots)
        if key not in self._use_by_roots:
            layers = tuple(map(self._layer_of, looking_on(graph.paths.modules, roots) or ()))
            use = self._graphs.setdefault(graph, len(self._graphs)), layers
            self._use_by_roots[key] = self._graph_uses.setdefault(use, len(self._graph_uses))
        return self._use_by_roots[key]


def _prepare(function: FunctionType, source: Source) -> Prepared:
    nodes, outputs = read_graph(source.graph)
    copy = marked(source.code, function.__code__, [node.name for node in nodes if node.operator == INPUT], len(nodes))
    prepared = Prepared(nodes, outputs, copy, source.is_backward)
    function.__globals__[SPANS] = partial(_code_runs, prepared)
    return prepared


def _code_runs(prepared: Prepared, arguments: Sequence[Any]) -> Any:
    """The window may have closed since another thread entered the copy."""
    marks = hook_state.graph_marks
    is_marking = isinstance(marks, CompiledMarks) and not hook_state.is_compiling
    return marks.code_runs(prepared, arguments) if is_marking else nullcontext(nullcontext)  # type: ignore[union-attr]


def _nodes_by_id(graph: Graph, arguments: tuple[Any, ...]) -> dict[int, int]:
    """Generated code is handed the very same tensors, or the plain ones inside them."""
    inputs = (index for index, node in enumerate(graph.nodes) if node.operator == INPUT)
    found = {}
    for index, argument in zip(inputs, arguments, strict=False):
        inner = parts_of(argument) if hasattr(type(argument), "__tensor_flatten__") else None
        found.update({id(each): index for each in inner or [argument]})
    return found
