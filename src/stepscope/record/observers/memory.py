"""With `--memory`: notes which storages are parameters, gradients, optimizer state and activations."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from stepscope.format.memory import HOST, MemorySightings, Role, Sighting
from stepscope.format.window import WindowNotes
from stepscope.record.observers.observer import Observer, Run
from stepscope.record.observers.storages import Storage, live_instances, nodes_behind, saved_storages, storages_in
from stepscope.record.patches.torch_private import can_see_saved_tensors

_MOST_OTHERS = 10_000  # A data set may be millions of tensors. The smallest are then listed as one.


class MemoryNotes(Observer):
    """The trace says when each block is allocated and released, so one sighting of a block is enough."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._sightings: list[Sighting] = []

    def window_opened(self) -> None:
        self._sightings = []
        # The last step's gradients. The host's allocator would not report their release.
        self._sight("gradient", (storage for storage in self._gradients() if storage.device != HOST))
        if not can_see_saved_tensors:
            self.run.warn(f"torch {torch.__version__} cannot show what layers keep for backward. A newer torch can.")

    def backward_starting(self, roots: Sequence[Any]) -> None:
        buffers = [buffer for model in self.run.models() for buffer in torch.nn.Module.buffers(model)]
        of_models = {storage.address for storage in storages_in(parameters_of(self.run) + buffers)}
        by_device: dict[str, list[tuple[int, Storage]]] = defaultdict(list)
        for sequence, storage in dict.fromkeys(saved_storages(nodes_behind(roots))):
            if storage.address not in of_models:
                by_device[storage.device].append((sequence, storage))
        now_ns = time.time_ns()
        for device, kept in by_device.items():
            sighting = _sighting(now_ns, "activation", device, [storage for _, storage in kept])
            sighting["sequences"] = [sequence for sequence, _ in kept]
            self._sightings.append(sighting)

    def backward_ended(self) -> None:
        self._sight("gradient", self._gradients())

    def window_closing(self, notes: WindowNotes) -> None:
        self._sight("parameter", storages_in(parameters_of(self.run)))
        self._sight("gradient", self._gradients())
        self._sight("optimizer", optimizer_storages(self.run.optimizers()))
        self._sight("other", _host_storages())
        notes["memory"] = MemorySightings(sightings=self._sightings, sees_activations=can_see_saved_tensors)
        self._sightings = []

    def _gradients(self) -> Iterable[Storage]:
        return gradient_storages(parameters_of(self.run))

    def _sight(self, role: Role, storages: Iterable[Storage]) -> None:
        by_device: dict[str, list[Storage]] = defaultdict(list)
        for storage in dict.fromkeys(storages):
            by_device[storage.device].append(storage)
        now_ns = time.time_ns()
        self._sightings += [_sighting(now_ns, role, device, own) for device, own in by_device.items()]


def parameters_of(run: Run) -> list[torch.Tensor]:
    updated = [group["params"] for optimizer in run.optimizers() for group in optimizer.param_groups]
    owned = [torch.nn.Module.parameters(model) for model in run.models()]
    return list({id(parameter): parameter for group in updated + owned for parameter in group}.values())


def gradient_storages(parameters: Iterable[torch.Tensor]) -> Iterable[Storage]:
    return storages_in([parameter.grad for parameter in parameters if parameter.is_leaf])


def optimizer_storages(optimizers: Iterable[torch.optim.Optimizer]) -> Iterable[Storage]:
    return (storage for optimizer in optimizers for storage in storages_in(getattr(optimizer, "state", None)))


def _host_storages() -> list[Storage]:
    """All that Python holds. A device's allocator knows its own total, but the host's does not."""
    storages = {
        each for each in storages_in(live_instances(torch.Tensor)) if each.device == HOST and not each.is_borrowed
    }
    ordered = sorted(storages, key=lambda storage: -storage.size)
    rest = sum(storage.size for storage in ordered[_MOST_OTHERS:])
    return ordered[:_MOST_OTHERS] + ([Storage(HOST, 0, rest, False)] if rest else [])


def _sighting(time_ns: int, role: Role, device: str, storages: list[Storage]) -> Sighting:
    addresses, sizes = [storage.address for storage in storages], [storage.size for storage in storages]
    return Sighting(time_ns=time_ns, role=role, device=device, addresses=addresses, sizes=sizes)
