"""What holds a process's tensor memory at this moment, by device, role and layer."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import torch

from stepscope.record.models.names import named_layers
from stepscope.record.observers.memory import gradient_storages, optimizer_storages, parameters_of
from stepscope.record.observers.observer import Run
from stepscope.record.observers.storages import Storage, live_instances, nodes_behind, saved_storages, storages_in
from stepscope.record.patches.torch_private import saved_by, sequence_of

Path = tuple[str, ...]  # A model's name, then the parts of a layer's. Empty for no layer.
Held = dict[str, Counter[tuple[str, Path]]]  # By device: bytes by role and layer.


def held_now(run: Run) -> Held:
    tensors, optimizers = live_instances(torch.Tensor), live_instances(torch.optim.Optimizer) + run.optimizers()
    # The collector does not list what gc.freeze() has set aside, so those that the recorder knows are added.
    parameters = parameters_of(run) + [each for each in tensors if isinstance(each, torch.nn.Parameter)]
    paths = _paths_of_parameters(run)
    states = ((weight, state) for each in optimizers for weight, state in list(getattr(each, "state", {}).items()))
    nodes = list(nodes_behind(tensors))
    node_paths = _paths_of_nodes(nodes, paths)
    holders: dict[str, Iterable[tuple[Path, Storage]]] = {
        "parameter": ((paths.get(id(each), ()), storage) for each in parameters for storage in storages_in(each)),
        "optimizer": [
            *((paths.get(id(weight), ()), storage) for weight, state in states for storage in storages_in(state)),
            *(((), storage) for storage in optimizer_storages(optimizers)),
        ],
        "gradient": ((paths.get(id(one), ()), storage) for one in parameters for storage in gradient_storages([one])),
        "activation": ((node_paths.get(node, ()), storage) for node, storage in sorted(saved_storages(nodes))),
        "other": (((), storage) for storage in storages_in(tensors)),
    }
    held: Held = defaultdict(Counter)
    counted = set()
    for role, storages in holders.items():
        for path, storage in storages:
            if storage.address not in counted:
                counted.add(storage.address)
                held[storage.device][role, path] += storage.size
    return held


def _paths_of_parameters(run: Run) -> dict[int, Path]:
    paths: dict[int, Path] = {}
    for model in run.models():
        top = (run.layer_name(model) or (type(model).__name__,))[0]
        for name, module, _ in named_layers(model):
            for weight in module.parameters(recurse=False):
                paths.setdefault(id(weight), (top, *filter(None, name.split("."))))
    return paths


def _paths_of_nodes(nodes: list[Any], of_parameters: dict[int, Path]) -> dict[int, Path]:
    """By sequence number. No window marks layers here, so their weights do.

    A node that takes a layer's weight is that layer's. One between two such is of the layer that holds both.
    """
    weights: dict[Any, Path] = {}  # Nodes that only stand for a weight, as its transpose does.
    taken: dict[int, Path | None] = {}
    for node in sorted(nodes, key=lambda node: -1 if hasattr(node, "variable") else sequence_of(node)):
        inputs = [each for each, _ in node.next_functions if each is not None]
        if hasattr(node, "variable"):
            weights[node] = of_parameters.get(id(node.variable), ())
            continue
        taken[sequence_of(node)] = path = next(filter(None, map(weights.get, inputs)), None)
        if path and len(inputs) == 1 == len(node.next_functions) and not any(True for _ in saved_by(node)):
            weights[node] = path
    paths: dict[int, Path] = {}
    before: Path = ()
    between: list[int] = []
    for number, path in taken.items():
        if path is None:
            between.append(number)
            continue
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(before, path, strict=False))
        paths |= dict.fromkeys(between, tuple(part for part, _ in shared)) | {number: path}
        before, between = path, []
    return paths | dict.fromkeys(between, before[:1])
