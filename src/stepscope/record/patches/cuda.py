"""What it takes to stand beside a program's GPUs: which it uses, and whether it has CUDA graphs."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.torch_private import Function, find, wrap


def patch_graph_capture() -> None:
    def noting(begin: Function) -> Function:
        @functools.wraps(begin)
        def note(*args: Any, **keywords: Any) -> Any:
            hook_state.has_cuda_graphs = True
            return begin(*args, **keywords)

        return note

    wrap(torch.cuda.CUDAGraph, "capture_begin", noting)


def toolkit() -> tuple[int, ...] | None:
    """CUDA's version. None for ROCm, and for a build with no GPU."""
    return tuple(map(int, torch.version.cuda.split(".")[:2])) if torch.version.cuda else None


def devices_in_use() -> list[int]:
    """Most calls about another device would make a context on it, which takes hundreds of megabytes."""
    has_context = find("_C._cuda_hasPrimaryContext")
    return list(filter(has_context, range(torch.cuda.device_count()))) if torch.cuda.is_initialized() else []


@contextmanager
def on_a_device_in_use() -> Iterator[None]:
    """Once all of them are idle. A tracer waits for the current device, which may not be the program's at all."""
    used = devices_in_use()
    for index in used:
        torch.cuda.synchronize(index)
    with torch.cuda.device(used[0]) if used and torch.cuda.current_device() not in used else nullcontext():
        yield


def allocator_bytes(figure: str, device: Any) -> int | None:
    """`figure` is a function of `torch.cuda`. A pluggable allocator keeps none."""
    with suppress(RuntimeError):
        return int(getattr(torch.cuda, figure)(device))
    return None
