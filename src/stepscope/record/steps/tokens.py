"""Counts the tokens that a model is given, from their shape alone. Where it is unsure what is a token, it does not."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from stepscope.format.about import Tokens
from stepscope.record.models.names import type_name, unwrapped

_NAME = "input_ids"
_FIRST = 0


class TokenCounter:
    """Of one model. It learns from the first call where the tokens are."""

    def __init__(self, model: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.facts: Tokens | None = None
        self._place: str | int = _NAME
        if self.count(args, keywords) is None:
            self._place = _FIRST
        if self.count(args, keywords) is not None and (self._place == _NAME or _reads_sequences(model)):
            what = _NAME if self._place == _NAME else "the first argument"
            counted = f"{what} of {type_name(unwrapped(model))}, with any padding"
            products = list(_products(model)) if _each_token_meets_each_weight(model) else []
            weights, trained = (sum(count for count, learns in products if learns or every) for every in (True, False))
            self.facts = Tokens(counted=counted, weights=weights or None, trained_weights=trained)

    def count(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> int | None:
        first = args[0] if args else None
        if self._place == _NAME:
            first = keywords.get(_NAME, first.get(_NAME) if isinstance(first, Mapping) else None)
        is_ids = isinstance(first, torch.Tensor) and first.dtype in (torch.int64, torch.int32) and first.dim() > 1
        return first.numel() if is_ids and first is not None else None


def _reads_sequences(model: nn.Module) -> bool:
    """A recommender takes a table of whole numbers too."""
    names = " ".join(f"{name} {type(module).__name__}" for name, module in model.named_modules()).lower()
    has_embedding = any(isinstance(module, nn.Embedding) for module in model.modules())
    return has_embedding and any(word in names for word in ("attention", "attn", "lstm", "gru ", "rnn"))


def _each_token_meets_each_weight(model: nn.Module) -> bool:
    """Not so with experts, with an encoder or a tower for other inputs, or where ranks share each product."""
    names = " ".join(name for name, _ in model.named_modules()).lower()
    has_other_parts = any(word in names for word in ("expert", "moe", "vision", "visual", "audio"))
    meshes = (each.device_mesh for each in model.parameters() if hasattr(each, "device_mesh"))
    is_fsdp = any(type(module).__name__.startswith("FSDP") for module in model.modules())
    is_split = any(not is_fsdp or "tp" in (mesh.mesh_dim_names or ()) for mesh in meshes)
    return not (has_other_parts or is_split or all(f"{part}." in names for part in ("encoder", "decoder")))


def _products(model: nn.Module) -> Iterator[tuple[int, bool]]:
    """Each matrix's elements, and whether it learns. A layer knows its size where its weight is sharded or packed."""
    for module in model.modules():
        learns = any(each.requires_grad for each in module.parameters(recurse=False))
        if isinstance(module, nn.Linear):
            yield module.in_features * module.out_features, learns
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase) or type(module).__name__ == "Conv1D":
            yield sum(each.numel() for each in module.parameters(recurse=False) if each.dim() > 1), learns
