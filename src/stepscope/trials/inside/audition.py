"""Notes a program's first batches and losses, in a form that two starts of it can be compared by.

Workers and the compiler draw random numbers in another order, which changes no result in kind. So here each batch and
each call of a model has a seed of its own, and the program's own stream is left to the program.
"""

import functools
import itertools
import random
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from stepscope.record.patches.hook_state import Call
from stepscope.record.patches.tensors import plain_bytes, tensors_in
from stepscope.record.patches.torch_private import Function, find, hide_from_dynamo, parts_of, wrap
from stepscope.record.system.imports import when_imported
from stepscope.trials.messages import Conduct

_MOST_NOTED = 256
_DEEPEST = 4


class Audition:
    def __init__(self, seed: int) -> None:
        self.conduct = Conduct(batches=[], losses=[])
        self.is_over = False
        self._seeds = itertools.count(1 + (seed << 20))
        self._has_loader = self._has_backward = False
        self._has_input = False  # Since the last backward pass.
        random.seed(0)
        torch.manual_seed(0)
        when_imported("numpy.random", _seed_numpy)
        wrap(DataLoader, "__init__", _with_own_generators)
        for kind in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
            wrap(find(f"utils.data._utils.fetch.{kind}"), "fetch", _with_a_seed_for_each_batch)

    def around(self, call: Call, work: Callable[[], Any]) -> Any:
        if self.is_over:
            return work()
        self._before(call)
        with ExitStack() as stack:
            if call.kind == "call":
                stack.enter_context(_torch_seeded(next(self._seeds)))
            result = work()
        self._after(call, result)
        return result

    def _before(self, call: Call) -> None:
        if call.kind == "backward":
            if not self._has_backward:
                self.conduct["losses"].clear()
            self._has_backward, self._has_input = True, False
            self._note_loss(call.who)
        elif call.kind == "call" and not (self._has_loader or self._has_input):
            # With no loader, a pass's first input stands for its batch.
            self._has_input = self._has_backward or torch.is_grad_enabled()
            self._note_batch((call.args[1:], call.keywords))

    def _after(self, call: Call, result: object) -> None:
        if call.kind == "fetch":
            self._has_loader = True
            self._note_batch(result)
        elif call.kind == "call" and not self._has_backward:
            self._note_loss(result)

    def _note_batch(self, batch: object) -> None:
        if len(self.conduct["batches"]) < _MOST_NOTED:
            self.conduct["batches"].append(_fingerprint(batch))

    def _note_loss(self, result: object) -> None:
        tensor = next(tensors_in(result), None)
        if tensor is not None and tensor.numel() and len(self.conduct["losses"]) < _MOST_NOTED:
            values = tensor.detach().double()
            self.conduct["losses"].append((values if values.numel() == 1 else values.abs().mean()).item())


for _method in (Audition._before, Audition._after):
    hide_from_dynamo(_method, with_callees=True)


def _fingerprint(value: Any, depth: int = _DEEPEST) -> int:
    if isinstance(value, torch.Tensor) and not value.is_nested:
        return _fingerprint_of_tensor(value.detach())
    if isinstance(value, str | bytes | int | float):
        return zlib.crc32(repr(value).encode())
    if hasattr(value, "tobytes"):
        return zlib.crc32(value.tobytes())
    named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    parts = value if isinstance(value, list | tuple) else named.values()
    return hash(tuple(_fingerprint(part, depth - 1) for part in parts)) if depth else 0


def _fingerprint_of_tensor(tensor: torch.Tensor) -> int:
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse().coalesce()
    if (parts := parts_of(tensor)) is not None:
        return _fingerprint(parts)
    plain = tensor.cpu().contiguous().as_subclass(torch.Tensor)
    return zlib.crc32(plain_bytes(plain) or b"", hash(tuple(plain.shape)) & 0xFFFFFFFF)


def _seed_numpy(module: ModuleType) -> None:
    module.seed(0)
    module.bit_generator.randbits = random.getrandbits  # For a generator that is given no seed.


@contextmanager
def _torch_seeded(seed: int) -> Iterator[None]:
    generators = [torch.default_generator, *torch.cuda.default_generators]
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def _with_own_generators(initialise: Function) -> Function:
    """Workers that persist draw no new seed in a later epoch, and that would shift all that is drawn after."""

    @functools.wraps(initialise)
    def with_generators(loader: Any, /, *args: Any, **keywords: Any) -> None:
        initialise(loader, *args, **keywords)
        if isinstance(sampler := loader.sampler, RandomSampler | SubsetRandomSampler | WeightedRandomSampler):
            sampler.generator = torch.Generator().manual_seed(0)
        loader.generator = torch.Generator().manual_seed(0)

    return with_generators


def _with_a_seed_for_each_batch(fetch: Function) -> Function:
    @functools.wraps(fetch)
    def seeded(fetcher: Any, indices: Any) -> Any:
        if hasattr(fetcher, "dataset_iter"):  # A stream has no indices, and workers take its batches in turn.
            worker, made = torch.utils.data.get_worker_info(), vars(fetcher).setdefault("made", itertools.count())
            seed = next(made) * worker.num_workers + worker.id if worker else next(made)
        else:
            seed = _fingerprint(indices) & 0xFFFFFFFF
        numpy, host = getattr(sys.modules.get("numpy"), "random", None), torch.default_generator
        with ExitStack() as restore:
            restore.callback(host.set_state, host.get_state())
            restore.callback(random.setstate, random.getstate())
            host.manual_seed(seed)
            random.seed(seed)
            if numpy is not None:
                restore.callback(numpy.set_state, numpy.get_state())
                numpy.seed(seed)
            return fetch(fetcher, indices)

    return seeded
