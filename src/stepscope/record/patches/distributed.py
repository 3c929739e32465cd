"""Wrappers on torch.distributed, and its flight recorder. None adds a collective."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from stepscope.format.window import WAIT_LABEL
from stepscope.record.patches.hook_state import TraceSpan, hook_state
from stepscope.record.patches.reporting import reporting
from stepscope.record.patches.torch_private import Function, find, hide_from_dynamo, subclasses, wrap
from stepscope.record.system.imports import when_imported

_ANY_BACKEND, _NCCL = "_dump_fr_trace", "_dump_nccl_trace"


def patch_joining() -> None:
    """Most hangs come before a first step has ended, so a rank needs its folder from here on."""

    def telling(join: Function) -> Function:
        @functools.wraps(join)
        def tell(*args: Any, **keywords: Any) -> Any:
            result = join(*args, **keywords)
            if (listener := hook_state.listener) is not None:
                listener.joined_group()
            return result

        return tell

    # Every way to join calls this by its global name, however `init_process_group` was imported.
    wrap(sys.modules.get("torch.distributed.distributed_c10d"), "_update_default_pg", telling)


def patch_schedules() -> None:
    def wrap_schedules(module: ModuleType) -> None:
        for cls in set(subclasses(module._PipelineSchedule)):
            if "step" in vars(cls):
                wrap(cls, "step", reporting("schedule"))
        wrap(module._PipelineSchedule, "_compute_loss", reporting("loss"))

    when_imported("torch.distributed.pipelining.schedules", wrap_schedules)


@contextmanager
def waits_as_spans(open_span: Callable[[str], TraceSpan]) -> Iterator[None]:
    """torch traces the start of a collective, and nothing of the wait for it."""
    if (work := find("_C._distributed_c10d.Work")) is None:
        yield
        return
    original, bare = vars(work)["wait"], work.wait

    def wait(*args: Any, **keywords: Any) -> Any:
        with open_span(WAIT_LABEL):
            return bare(*args, **keywords)

    hide_from_dynamo(wait, with_callees=True)
    work.wait = wait
    try:
        yield
    finally:
        work.wait = original


def flight_record() -> bytes | None:
    """The latest collectives, as torch's own dump. It keeps NCCL's apart from those of other backends."""
    if not torch.distributed.is_available():
        return None
    dumps = (find(f"_C._distributed_c10d.{name}") for name in (_NCCL, _ANY_BACKEND))
    return next((record for dump in dumps if dump and b"profiling_name" in (record := dump())), None)
