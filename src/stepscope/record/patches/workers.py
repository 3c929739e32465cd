"""Stands in for the function that a DataLoader's worker runs, so that a worker can be sampled."""

import os
import pkgutil
import sys
from typing import Any

from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.torch_private import Function, find, wrap

_NAME = "torch.utils.data._utils.worker:_worker_loop"


class _WorkerLoop:
    """A forked worker finds its orders in `hook_state`, and a spawned one gets them as this is pickled."""

    def __init__(self, loop: Function | None, orders: Any = None) -> None:
        self.__wrapped__, self._orders = loop, orders

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        loop: Any = self.__wrapped__ or pkgutil.resolve_name(_NAME)
        orders, hook_state.worker_sampling = self._orders or hook_state.worker_sampling, None
        return loop(*args, **keywords) if orders is None else orders.run(loop, *args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        if hook_state.worker_sampling is None or not _children_can_import_us():
            return pkgutil.resolve_name, (_NAME,)
        return _WorkerLoop, (None, hook_state.worker_sampling)


def patch_workers() -> bool:
    return wrap(find("utils.data._utils.worker"), "_worker_loop", _WorkerLoop)


def _children_can_import_us() -> bool:
    """In a Python that lacks stepscope, only the path that `stepscope run` has set brings it in."""
    is_installed = any(finder.find_spec("stepscope", None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return is_installed or os.path.join("stepscope", "launch") in os.environ.get("PYTHONPATH", "")  # noqa: PTH118
