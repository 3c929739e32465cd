"""Wrappers on what interrupts a loop: the garbage collector, and the program's own profilers."""

import functools
import gc
from typing import Any

from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.torch_private import Function, find, hide_from_dynamo, wrap


def patch_collections() -> None:
    def report(moment: str, details: dict[str, int]) -> None:
        if (listener := hook_state.listener) is not None:
            listener.collection(moment == "start", details["generation"])

    hide_from_dynamo(report, with_callees=True)
    gc.callbacks.append(report)


def patch_profilers() -> bool:
    def telling(start: Function) -> Function:
        @functools.wraps(start)
        def tell(profiler: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (listener := hook_state.listener) is not None and getattr(profiler, "enabled", True):
                listener.other_profiler_starts()
            return start(profiler, *args, **kwargs)

        return tell

    wrap(find("autograd.profiler_legacy.profile"), "_start_trace", telling)
    wrap(find("autograd.profiler.emit_itt"), "__enter__", telling)
    wrap(find("autograd.profiler.emit_nvtx"), "__enter__", telling)
    return wrap(find("autograd.profiler.profile"), "_prepare_trace", telling)
