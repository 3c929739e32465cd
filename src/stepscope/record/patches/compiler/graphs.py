"""Wrappers on the graphs that Dynamo makes, and a list of the code that Inductor has generated for them."""

import functools
import sys
import weakref
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from stepscope.format.compiled import REPLAYED
from stepscope.record.patches.compiler.frames import attempts, break_of, looking_on
from stepscope.record.patches.compiler.places import RESUMED
from stepscope.record.patches.compiler.traced_graph import Graph
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.reporting import reported
from stepscope.record.patches.torch_private import Function, hide_from_dynamo, wrap
from stepscope.record.system.imports import when_imported
from stepscope.record.system.variables import variables_of

OTHER_BACKEND = "its backend is not Inductor"
NOT_KEPT = "this version of torch does not keep the graph beside its generated code"
NOT_PYTHON = "its generated code is C++ throughout"


class Source(NamedTuple):
    """Inductor's cache keeps these, whoever filled it."""

    code: str
    graph: str
    is_backward: bool


generated: "weakref.WeakKeyDictionary[FunctionType, Source]" = weakref.WeakKeyDictionary()
_being_compiled: list[Graph] = []


def patch_graphs() -> None:
    when_imported("torch._dynamo.output_graph", _watch_graphs)
    when_imported("torch._inductor.output_code", _watch_code)


def _watch_graphs(module: ModuleType) -> None:
    ready: dict[int, Graph] = {}  # By the id of Dynamo's own graph, until it installs the result.

    def copying(call_backend: Function) -> Function:
        @functools.wraps(call_backend)
        def call(output: Any, graph_module: Any, /, *args: Any, **keywords: Any) -> Any:
            for attempt in attempts:
                attempt.has_graph = True
            if (graph := looking_on(_copy, output, graph_module)) is None:
                return call_backend(output, graph_module, *args, **keywords)
            _being_compiled.append(graph)
            try:
                result = call_backend(output, graph_module, *args, **keywords)
            finally:
                _being_compiled.pop()
            ready[id(output)] = graph
            return result

        return call

    def wrapping(install: Function) -> Function:
        def install_wrapped(output: Any, name: str, value: Any) -> Any:
            graph = ready.pop(id(output), None) if name.startswith("__compiled_fn") else None
            return install(output, name, value if graph is None else _reporting(graph, value))

        return install_wrapped

    wrap(module.OutputGraph, "call_user_compiler", copying)
    wrap(module.OutputGraph, "install_global_unsafe", wrapping)


def _copy(output: Any, graph_module: Any) -> Graph:
    graph = Graph(graph_module, {"L": output.local_scope, "G": output.global_scope})
    graph.ends_at = (break_of(output) or (None,))[0]
    graph.is_resumed = bool(RESUMED.match(output.root_tx.f_code.co_name))
    is_inductor = "inductor" in str(
        getattr(output.compiler_fn, "_compiler_name", getattr(output.compiler_fn, "__name__", ""))
    )
    graph.unseen = NOT_KEPT if is_inductor else OTHER_BACKEND  # Until Inductor shows its code.
    return graph


def _watch_code(module: ModuleType) -> None:
    def noting(post_compile: Function) -> Function:
        @functools.wraps(post_compile)
        def tell(compiled: Any, /, *args: Any, **keywords: Any) -> Any:
            looking_on(_note_code, compiled)  # Afterwards its function may be wrapped.
            return post_compile(compiled, *args, **keywords)

        return tell

    wrap(module.CompiledFxGraph, "post_compile", noting)


def _note_code(compiled: Any) -> None:
    for attempt in attempts:
        attempt.cache.has_compiled(compiled)
    function = getattr(compiled.current_callable, "__func__", compiled.current_callable)
    code, text = (getattr(compiled, name, None) for name in ("source_code", "inductor_post_grad_graph_str"))
    unseen = None if getattr(function, "__name__", None) == "call" else NOT_PYTHON
    if not (code and text):
        unseen = NOT_KEPT
    elif getattr(getattr(compiled, "compiled_fn_runner", None), "partitions", None):
        unseen = REPLAYED
    elif unseen is None:
        generated[function] = Source(code, text, bool(compiled.fx_kwargs.get("is_backward")))
        if (marks := hook_state.graph_marks) is not None:
            marks.mark_generated_code()
    if _being_compiled:
        _being_compiled[-1].unseen = unseen


def _reporting(graph: Graph, run: Function) -> Function:
    """Compiled code calls no module that we can see. So where it runs a model's layers, it is a call of that model."""
    state = hook_state

    def run_marked(roots: list[Any], args: tuple[Any, ...]) -> Any:
        if (marks := state.graph_marks) is None:
            return run(*args)
        with marks.graph_runs(graph, roots, args):
            return run(*args)

    def run_as_a_call(roots: list[Any], args: tuple[Any, ...]) -> Any:
        if state.graph_marks is not None and state.listener is not None:
            state.listener.model_among(roots)  # A window that opened with this call has met only one of them.
        return run_marked(roots, args)

    def run_graph(*args: Any) -> Any:
        if state.listener is None or state.is_compiling or (state.in_model_call and state.graph_marks is None):
            return run(*args)
        roots: list[Any] = []
        if graph.paths:
            with variables_of(sys._getframe(1)) as variables:
                roots = graph.paths.roots({"L": variables, "G": sys._getframe(1).f_globals})
        if state.in_model_call or (model := state.listener.model_among(roots)) is None:
            return run_marked(roots, args)
        return reported("call", model, run_as_a_call, (roots, args), {})

    for function in (run_marked, run_as_a_call, run_graph):
        hide_from_dynamo(function, with_callees=True)
    return run_graph
