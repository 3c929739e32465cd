"""The layers that a trace's spans name: by our labels, by Lightning's, or by those of `with_stack=True`."""

import re
from collections import Counter

import numpy as np

from stepscope.format.window import GRADIENT_PREFIX, LAYER_PREFIX, WindowNotes
from stepscope.link.nesting import look_up, nearest, rows_of
from stepscope.link.window import Layer
from stepscope.read.trace import HOST_KINDS, NONE, Indices, Trace

_OURS = re.compile(rf"(?:{LAYER_PREFIX}|{GRADIENT_PREFIX})(\d{{1,9}}) ")
_LIGHTNING = re.compile(r"\[pl\]\[module\](?:[^:]*\.)?([^:.]*): ?(.*)")
_INSTANCE = re.compile(r"nn\.Module: (.+?)(_\d+)?$")
_SHARDED = re.compile(r"FSDP::(?:all_gather|p(?:re|ost)_(?:for|back)ward)\w*(?: \(([^,)]*).*)?$")
_WRAPPERS = {
    "DistributedDataParallel",
    "DataParallel",
    "FullyShardedDataParallel",
    "OptimizedModule",
    "CheckpointWrapper",
}
_WRAPPER_NAMES = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}

_Names = dict[int, tuple[str, str, str]]  # A span's name, by its index, to the layer's model, name and type.


def named_layers(trace: Trace, notes: WindowNotes | None, parent: Indices) -> tuple[list[Layer], Indices]:
    """The layers, and for each of `trace.names` the layer that it stands for."""
    layer_of_name = np.full(len(trace.names), NONE, dtype=np.int32)
    if notes is not None:
        layers = [(note["model"], note["name"], note["type"]) for note in notes["layers"]]
        for index, name in enumerate(trace.names):
            if (found := _OURS.match(name)) and int(found[1]) < len(layers):
                layer_of_name[index] = int(found[1])
    else:
        named = _by_lightning(trace) or _by_instance(trace, parent)
        numbers = {layer: number for number, layer in enumerate(dict.fromkeys(named.values()))}
        layers = list(numbers)
        layer_of_name[list(named)] = [numbers[layer] for layer in named.values()]
    _name_sharding(trace, layers, layer_of_name)
    return _with_parents(layers), layer_of_name


def _name_sharding(trace: Trace, layers: list[tuple[str, str, str]], layer_of_name: Indices) -> None:
    """FSDP2 says whose weights it moves. It does so from inside the work of another layer."""
    counts = Counter(name for _, name, _ in layers)
    numbers = {name: number for number, (_, name, _) in enumerate(layers) if counts[name] == 1}
    for index, name in enumerate(trace.names):
        if found := _SHARDED.match(name):
            layer_of_name[index] = numbers.get(_without_wrappers(found[1] or ""), NONE)


def _by_lightning(trace: Trace) -> _Names:
    named = {}
    for index, name in enumerate(trace.names):
        if found := _LIGHTNING.match(name):
            named[index] = ("LightningModule", _without_wrappers(found[2]), found[1])
    return named


def _without_wrappers(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPER_NAMES)


def _by_instance(trace: Trace, parent: Indices) -> _Names:
    """These spans give a class and a count of its instances. A layer is named by the path to its first call."""
    found = {index: match for index, name in enumerate(trace.names) if (match := _INSTANCE.match(name))}
    is_layer = np.zeros(len(trace.names), dtype=np.bool_)
    is_layer[[index for index, match in found.items() if match[1] not in _WRAPPERS]] = True
    if not is_layer.any():
        return {}
    is_call = is_layer[trace.name] & trace.of_kind(*HOST_KINDS)
    calls = rows_of(is_call)
    first_calls = calls[np.sort(np.unique(trace.name[calls], return_index=True)[1])]
    callers = look_up(trace.name, look_up(nearest(is_call, parent), parent[first_calls]))
    named: _Names = {}
    models: Counter[str] = Counter()
    for index, caller in zip(trace.name[first_calls].tolist(), callers.tolist(), strict=True):
        kind, number = found[index].groups("")
        if caller == NONE:
            models[kind] += 1
            named[index] = (kind if models[kind] == 1 else f"{kind}#{models[kind]}", "", kind)
        else:
            model, path, _ = named[caller]
            named[index] = (model, f"{path}.{kind}{number}".lstrip("."), kind)
    return named


def _with_parents(layers: list[tuple[str, str, str]]) -> list[Layer]:
    numbers = {(model, name): number for number, (model, name, _) in enumerate(layers)}

    def parent_of(model: str, name: str) -> int:
        while name:
            name = name.rpartition(".")[0]
            if (model, name) in numbers:
                return numbers[model, name]
        return NONE

    return [Layer(model, name, kind, parent_of(model, name)) for model, name, kind in layers]
