"""Torch's private names. Each is checked for, as a build may lack it."""

import functools
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]
_Class = TypeVar("_Class", bound=type)

# What wrappers put between a model's name and its layers'.
WRAPPED_NAMES = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


def find(path: str) -> Any:
    """Never through `torch.__getattr__`, which would import a subpackage."""
    first, *rest = path.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), rest, vars(torch).get(first))


def wrap(owner: object, name: str, wrapping: Wrap) -> bool:
    """Returns whether there was such a function to wrap."""
    if original := getattr(owner, name, None):
        setattr(owner, name, wrapping(original))
    return bool(original)


fast_span: Callable[[str], AbstractContextManager[object]] = (
    find("_C._profiler._RecordFunctionFast") or torch.profiler.record_function
)
is_profiler_on: Callable[[], bool] = find("autograd._profiler_enabled") or (lambda: False)
is_jit_tracing: Callable[[], object] = find("_C._get_tracing_state") or (lambda: None)
# It rises with each autograd node that this thread makes.
nodes_made: Callable[[], int] = find("_C._autograd._get_sequence_nr") or itertools.count().__next__
is_tracing_code: Callable[[], bool] = find("compiler.is_dynamo_compiling") or (lambda: False)
can_hide_callees = hasattr(find("_C._dynamo.eval_frame"), "set_code_exec_strategy")


def hide_from_dynamo(function: Any, *, with_callees: bool) -> None:
    """torch.compile then runs the function as it is, where it would have compiled it as a frame of its own."""
    frames = find("_C._dynamo.eval_frame")
    if can_hide_callees:
        action = frames._FrameAction
        strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if with_callees else action.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)


def hidden_from_dynamo(cls: _Class) -> _Class:
    """For a class whose methods may be called between the graphs of compiled code."""
    for member in vars(cls).values():
        if hasattr(member, "__code__"):
            hide_from_dynamo(member, with_callees=True)
    return cls


def has_compiled_code() -> bool:
    seen = getattr(getattr(sys.modules.get("torch._dynamo.convert_frame"), "input_codes", None), "seen", None)
    return bool(seen)


def is_compiled(module: torch.nn.Module) -> bool:
    return getattr(module, "_compiled_call_impl", None) is not None or "_orig_mod" in children_of(module)


def is_loss(module: torch.nn.Module) -> bool:
    return isinstance(module, find("nn.modules.loss._Loss") or ())


def children_of(module: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """Unlike `named_children`, it takes a module that is only half made, and never hashes one."""
    return {name: child for name, child in vars(module).get("_modules", {}).items() if child is not None}


def shared_with_replicas(module: torch.nn.Module) -> int:
    """A replica is a shallow copy, so it has its original's very table of hooks."""
    return id(module._forward_hooks)


def version_of(tensor: torch.Tensor) -> int:
    """It rises with each change in place."""
    return -1 if tensor.is_inference() else int(getattr(tensor, "_version", -1))


def has_gradient_hooks(tensor: torch.Tensor) -> bool:
    return any(getattr(tensor, name, None) for name in ("_backward_hooks", "_post_accumulate_grad_hooks"))


def worker_pids(iterator: object) -> list[int]:
    return [worker.pid for worker in getattr(iterator, "_workers", ())]


def import_what_the_profiler_will() -> None:
    __import__("torch._inductor.config")


def profiler_options(*, is_lean: bool, all_threads: bool) -> dict[str, Any]:
    """Those that this torch has. Told that we only export a trace, it stops twice as fast, in less memory."""
    config, wanted = (
        find("_C._profiler._ExperimentalConfig"),
        {"trace_only": is_lean, "profile_all_threads": all_threads},
    )
    known = {name: True for name, is_on in wanted.items() if is_on and name in (config.__init__.__doc__ or "")}
    return {"experimental_config": config(**known)} if known else {}


def stop_recording_operators() -> None:
    """For a process forked inside a window, whose events would pile up with nobody to take them."""
    if (enable := find("_C._autograd._enable_record_function")) is not None:
        enable(False)


def subclasses(cls: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(cls)
    for subclass in direct:
        yield subclass
        yield from subclasses(subclass)


def has_legacy_profiler() -> bool:
    return find("autograd._disable_profiler_legacy") is not None and find("autograd.profiler_legacy") is not None


def start_legacy_profiler(*, shapes: bool, memory: bool) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is deprecated.
        find("autograd.profiler_legacy").profile(record_shapes=shapes, profile_memory=memory).__enter__()


def stop_legacy_profiler() -> list[list[Any]]:
    """Each thread's raw records. The profiler's own `__exit__` would make an object of each, slowly."""
    return list(find("autograd._disable_profiler_legacy")())


def default_store() -> Any:
    """The key-value store that all ranks of the process group share."""
    return find("distributed.distributed_c10d._get_default_store")()


# An older torch shows a saved tensor only by unpacking it, which runs the user's hooks and recomputes checkpoints.
can_see_saved_tensors = hasattr(find("_C._autograd.SavedTensor"), "data")


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def sequence_of(node: Any) -> int:
    """The number by which a trace ties an autograd node to the operator that made it, or -1."""
    return int(node._sequence_nr()) if hasattr(node, "_sequence_nr") else -1


def saved_by(node: Any) -> Iterator[tuple[int, object]]:
    """An autograd node's sequence number, with each tensor that it keeps, or whatever a hook made of it."""
    kind: type = type(node)
    for name in _saved_names(kind):
        try:
            saved = getattr(node, name)
            packed = [each.data for each in (saved if isinstance(saved, tuple) else (saved,)) if each is not None]
        except RuntimeError:  # An earlier backward has released it.
            continue
        yield from ((node._sequence_nr(), each) for each in packed)
    # A custom function may keep tensors as attributes of its context.
    yield from ((node._sequence_nr(), each) for each in list(getattr(node, "__dict__", {}).values()))


def viewed_by(tensor: torch.Tensor) -> torch.Tensor | None:
    return getattr(tensor, "_base", None)


def parts_of(tensor: Any) -> list[torch.Tensor] | None:
    """The plain tensors inside a sparse one, or inside a wrapper such as DTensor."""
    if hasattr(type(tensor), "__tensor_flatten__"):
        return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    return [tensor._indices(), tensor._values()] if tensor.is_sparse else None


def is_compiled_function(function: object) -> bool:
    return hasattr(function, "_torchdynamo_orig_callable")
