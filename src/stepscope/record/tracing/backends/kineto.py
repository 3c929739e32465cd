"""Windows traced by `torch.profiler`."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity

from stepscope.record.patches import cuda, torch_private
from stepscope.record.patches.hook_state import TraceSpan, hook_state
from stepscope.record.settings import Settings
from stepscope.record.tracing.backends.base import Backend
from stepscope.record.tracing.options import Tracing

# Versions of CUDA. Kineto's authors found detaching unreliable before the second.
_GRAPHS_TRACED_SINCE, _DETACHES_SINCE = (12, 0), (12, 6)
_DETACHING_S = 0.05


class KinetoBackend(Backend):
    span = staticmethod(torch_private.fast_span)  # type: ignore[assignment]

    def __init__(self, settings: Settings, tracing: Tracing) -> None:
        super().__init__(settings, tracing)
        activities, toolkit = set(tracing.activities or _activities_in_use()), cuda.toolkit()
        if hook_state.has_cuda_graphs and toolkit and toolkit < _GRAPHS_TRACED_SINCE:
            activities -= {ProfilerActivity.CUDA}
            self.shortfall = "Before CUDA 12, tracing CUDA graphs can hang, so windows show no kernels."
        self.is_host_only = activities <= {ProfilerActivity.CPU}
        self._can_detach = ProfilerActivity.CUDA in activities and bool(toolkit and toolkit >= _DETACHES_SINCE)
        self._profiler = torch.profiler.profile(
            activities=list(activities),
            record_shapes=settings.shapes,
            profile_memory=settings.memory,
            with_stack=settings.stacks,
            with_flops=tracing.with_flops,
            **torch_private.profiler_options(is_lean=not settings.stacks, all_threads=hook_state.has_replicas),
        )

    @classmethod
    def warm_up(cls) -> None:
        torch_private.import_what_the_profiler_will()

    def start(self) -> None:
        # Else Kineto prints a line for each start and stop.
        with _unless_set("KINETO_LOG_LEVEL", "6"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._profiler.start()

    def stop(self) -> None:
        """CUPTI slows every launch for as long as it stays attached. It detaches in the next call of CUDA's."""
        if self._can_detach and self.is_mid_run and not hook_state.has_cuda_graphs:
            with _unless_set("TEARDOWN_CUPTI", "1"):
                self._profiler.stop()
            time.sleep(_DETACHING_S)
            torch.cuda.synchronize()
            time.sleep(_DETACHING_S)  # A window that opened meanwhile would race with that.
        else:
            self._profiler.stop()

    def abandon(self) -> None:
        torch_private.find("autograd._disable_profiler")()
        torch_private.find("autograd.profiler._run_on_profiler_stop")()

    def annotate(self, label: str) -> TraceSpan:
        return torch.profiler.record_function(label)

    def export(self, path: Path) -> None:
        self._profiler.export_chrome_trace(str(path))
        del self._profiler  # It holds every event.


@contextmanager
def _unless_set(variable: str, value: str) -> Iterator[None]:
    """For a moment only, as the user's children must not inherit it."""
    was_unset = variable not in os.environ
    os.environ.setdefault(variable, value)
    try:
        yield
    finally:
        if was_unset:
            os.environ.pop(variable, None)


def _activities_in_use() -> set[ProfilerActivity]:
    """To trace a GPU that the program has not touched would make a context on it."""
    activities = set(torch.profiler.supported_activities())
    for name in ("cuda", "xpu"):
        if not getattr(getattr(torch, name, None), "is_initialized", bool)():
            activities.discard(getattr(ProfilerActivity, name.upper(), None))
    return activities
