"""One wrapper on `nn.Module.__call__`. Hooks on each module would break pickling, fast paths and compiled graphs."""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from stepscope.record.patches.hook_state import TraceSpan, hook_state
from stepscope.record.patches.reporting import reported
from stepscope.record.patches.torch_private import hide_from_dynamo, is_tracing_code, shared_with_replicas


def patch_module_calls() -> None:
    original, state = torch.nn.Module.__call__, hook_state
    # Doing the original's one test here saves a frame for each call, which is most of the step clock's cost.
    is_stock = getattr(original.__code__, "co_names", ()) == ("_compiled_call_impl", "_call_impl")

    def call_in_span(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not state.watches_layers:
            return original(module, *args, **kwargs)
        with _span_of(module, args):
            return original(module, *args, **kwargs)

    @functools.wraps(original)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        # This test comes first, so that compiled code never depends on our state.
        if is_tracing_code():
            return original(self, *args, **kwargs)
        if state.skips_modules:
            if is_stock and self._compiled_call_impl is None:
                return self._call_impl(*args, **kwargs)
            return original(self, *args, **kwargs)
        if not state.in_model_call:
            return reported("call", self, call_in_span, (self, *args), kwargs)
        if label := state.label_of(id(self)):
            with state.open_span(label):
                if is_stock and self._compiled_call_impl is None:
                    return self._call_impl(*args, **kwargs)
                return original(self, *args, **kwargs)
        return call_in_span(self, *args, **kwargs)

    hide_from_dynamo(call, with_callees=False)
    hide_from_dynamo(call_in_span, with_callees=False)
    torch.nn.Module.__call__ = call  # type: ignore[method-assign]
    # Dynamo has a short cut for the function that it found there when it was imported.
    for name in ("torch._dynamo.utils", "torch._dynamo.variables.nn_module"):
        if getattr(sys.modules.get(name), "unpatched_nn_module_call", None) is original:
            vars(sys.modules[name])["unpatched_nn_module_call"] = call


def call_as(module: torch.nn.Module, work: Callable[[], Any]) -> Any:
    """Counts `work` as a call of the module, for a framework that runs a compiled method of it."""

    def work_in_span() -> Any:
        with _span_of(module, ()):
            return work()

    return reported("call", module, work_in_span, (), {})


def _span_of(module: torch.nn.Module, args: tuple[Any, ...]) -> TraceSpan:
    label, watch = hook_state.label_of(id(module)), hook_state.watchers.get(id(module))
    if hook_state.has_replicas and not (label or watch):
        label = hook_state.label_of(shared_with_replicas(module))
    return hook_state.open_span(label) if label else watch(args) if watch else nullcontext()


hide_from_dynamo(_span_of, with_callees=True)
