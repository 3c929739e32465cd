"""The labels that name layers inside one window. Modules and their parameters are not touched."""

import functools
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from stepscope.format.window import LAYER_PREFIX, LayerNote, label
from stepscope.record.models.direct_calls import DirectCalls, may_call_directly
from stepscope.record.models.names import named_layers, type_name, unwrapped
from stepscope.record.models.registry import Callee, Model
from stepscope.record.patches import torch_private
from stepscope.record.patches.hook_state import TraceSpan, Watcher, hook_state
from stepscope.record.patches.torch_private import hide_from_dynamo
from stepscope.record.patches.trace_hook import TraceHook


class LayerLabels:
    def __init__(self, open_span: Callable[[str], TraceSpan], hook: TraceHook) -> None:
        self.met: dict[Callee, bool] = {}  # Whether it may run a layer as `layer.forward(x)`.
        self.lookups: Counter[int] = Counter()  # Of embeddings, by layer, since the caller last took them.
        self._notes: list[LayerNote] = []
        self._indices: dict[tuple[str, str], int] = {}
        self._labelled: dict[Model, bool] = {}
        self._labels: dict[int, str] = {}
        self._layers: dict[int, int] = {}  # Like the labels, by the id of a module.
        self._references: list[object] = []
        self._open_span = open_span
        self._direct_calls = DirectCalls(self._labels, open_span, hook)
        hook_state.open_span = open_span
        hook_state.watch_layers(self._labels.get)

    def meet(self, callee: Callee) -> None:
        """Labels every layer of a model when the window first sees it called."""
        model, root, called = callee.model, callee.model.module(), callee.module()
        if root is None or called is None:
            return
        is_whole = unwrapped(called) is root
        if is_whole or model not in self._labelled:
            # A compiled model is met as the module around it.
            self._labelled[model] = self._label_all(model, called if is_whole else root)
        self.met[callee] = self._labelled[model]

    def layer_of(self, module: nn.Module | None) -> int:
        """Its place in the notes, or -1."""
        return -1 if module is None else self._layers.get(id(unwrapped(module)), -1)

    def call_begins(self, callee: Callee) -> None:
        if self.met.get(callee):
            self._direct_calls.start()

    def call_ends(self, callee: Callee) -> None:
        if self.met.get(callee):
            self.met[callee] = self._direct_calls.stop()

    def close(self, lookups: Counter[int], steps: int) -> list[LayerNote]:
        self._direct_calls.stop()
        hook_state.watch_layers(None)
        hook_state.watchers.clear()
        self._references.clear()
        for index, count in lookups.items():
            self._notes[index]["lookups"] = count / steps
        return self._notes

    def _label_all(self, model: Model, root: nn.Module) -> bool:
        layers = list(named_layers(root))
        shared = Counter(id(each) for _, module, _ in layers for each in module.parameters(recurse=False))
        for name, module, compiled in layers:
            index = self._indices.setdefault((model.name, name), len(self._notes))
            if index == len(self._notes):
                self._notes.append(LayerNote(model=model.name, name=name, type=type_name(module)))
            note, text = self._notes[index], label(LAYER_PREFIX, index, name or model.name)
            self._keep(self._layers, module, index)
            if hook_state.has_replicas:
                self._labels[torch_private.shared_with_replicas(module)] = text
            if compiled is not None:
                note["compiled"] = True
                self._keep(self._labels, compiled, text)
            elif isinstance(module, nn.Embedding | nn.EmbeddingBag) and _has_dense_gradient(module, shared):
                note["dense_rows"], note["dense_width"] = module.num_embeddings, module.embedding_dim
                self._keep(hook_state.watchers, module, self._counting(index, text))
            else:
                self._keep(self._labels, module, text)
        return may_call_directly(module for _, module, _ in layers)

    def _keep(self, by_id: dict[int, Any], module: nn.Module, value: object) -> None:
        """Until the module dies, when another may take its id."""
        by_id[id(module)] = value
        self._references.append(weakref.ref(module, functools.partial(by_id.pop, id(module))))

    def _counting(self, index: int, text: str) -> Watcher:
        def watch(args: tuple[Any, ...]) -> TraceSpan:
            if args and isinstance(args[0], torch.Tensor) and not hook_state.is_compiling:
                self.lookups[index] += args[0].numel()
            return self._open_span(text)

        hide_from_dynamo(watch, with_callees=True)
        return watch


def _has_dense_gradient(module: nn.Embedding | nn.EmbeddingBag, shared: Counter[int]) -> bool:
    """One whose weight is also an output layer's has a dense gradient for good reason."""
    weights = list(module.parameters(recurse=False))
    return not module.sparse and any(weight.requires_grad and shared[id(weight)] == 1 for weight in weights)
