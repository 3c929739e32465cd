"""Finds the storages behind tensors, and those that an autograd graph keeps. None is read, copied or held."""

import gc
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch

from stepscope.record.patches import torch_private

T = TypeVar("T")

_DEEPEST_CONTAINER = 3


class Storage(NamedTuple):
    device: str
    address: int
    size: int
    is_borrowed: bool  # From numpy, a mapped file or another process.


def storages_in(value: object, depth: int = 0) -> Iterator[Storage]:
    """Of a tensor, or of the tensors in lists and dicts."""
    if issubclass(type(value), torch.Tensor):
        yield from _storages_of(value)
    elif isinstance(value, list | tuple | dict) and depth < _DEEPEST_CONTAINER:
        for part in list(value.values() if isinstance(value, dict) else value):
            yield from storages_in(part, depth + 1)


def saved_storages(nodes: Iterable[Any]) -> Iterator[tuple[int, Storage]]:
    """What these autograd nodes keep for backward, each with the sequence number of a node that keeps it.

    Walking the graph needs no saved-tensor hooks, which would displace the user's own and break torch.func.
    """
    if not torch_private.can_see_saved_tensors:
        return
    for node in nodes:
        for sequence, packed in torch_private.saved_by(node):
            for storage in _kept_storages(packed):
                yield sequence, storage


def nodes_behind(roots: Iterable[Any]) -> Iterator[Any]:
    waiting: list[Any] = [
        root.grad_fn if isinstance(root, torch.Tensor) else getattr(root, "node", None) for root in roots
    ]
    visited: set[object] = {None}
    while waiting:
        node = waiting.pop()
        if node not in visited:
            visited.add(node)
            waiting.extend(following for following, _ in node.next_functions)
            yield node


def live_instances(base: type[T]) -> list[T]:
    """Every instance that the collector tracks.

    An instance refers to its class. Asking for those referrers is one call, whereas a list of all objects would
    hold tuples that other threads are still building, which makes them fail.
    """
    classes = {base, *torch_private.subclasses(base)}
    return [found for found in gc.get_referrers(*classes) if type(found) in classes]


def _kept_storages(packed: object) -> Iterator[Storage]:
    if not isinstance(packed, torch.Tensor):
        yield from storages_in(packed)
        return
    base = torch_private.viewed_by(packed)
    if isinstance(packed, torch.nn.Parameter) or isinstance(base, torch.nn.Parameter):
        return
    # A batch may be a slice of a whole data set, which is not kept for backward's sake.
    is_slice_of_data = base is not None and not base.requires_grad
    for storage in _storages_of(packed):
        viewed = min(storage.size, packed.numel() * packed.element_size())
        yield storage._replace(size=viewed) if is_slice_of_data else storage


def _storages_of(tensor: Any) -> list[Storage]:
    try:
        if (parts := torch_private.parts_of(tensor)) is not None:
            return list(storages_in(parts))
        storage = tensor.untyped_storage()
        if storage.device.type == "meta" or not storage.nbytes():
            return []
        return [Storage(str(storage.device), storage.data_ptr(), storage.nbytes(), not storage.resizable())]
    except (RuntimeError, ValueError, TypeError):  # It has no plain storage, or none yet.
        return []
