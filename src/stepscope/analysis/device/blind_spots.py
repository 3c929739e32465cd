"""Where a run's figures do not show what its device did, and the words for that."""

from dataclasses import replace

import numpy as np

from stepscope.analysis.recording import Recording
from stepscope.format.about import About
from stepscope.format.step_log import DISTURBED, STEADY
from stepscope.tables.steps import Steps
from stepscope.text import percent

_FEWEST_BEFORE, _COMPARED_AFTER = 3, 20
_SLOWED = 1.05
_OF_CUPTI = (
    " The usual causes are another profiler (Nsight, or DCGM's metrics), a driver that is older than torch's CUPTI, or "
    "no right to profile. Set KINETO_LOG_LEVEL=1 to hear why."
)


def is_device_untraced(recording: Recording, stage: str | None) -> bool:
    """The clock saw a GPU at work, and windows saw none."""
    windows = recording.windows_of(stage)
    return bool(recording.about.get("devices") and windows) and not any(len(each.work) for each in windows)


def blind_spot_warnings(recording: Recording) -> list[str]:
    warnings = []
    if device := recording.about.get("untimed_device"):
        warnings.append(
            f"On {device}, phases are the host's times to launch work, and a wait for the device falls wherever the "
            "program happens to wait. So no saving is predicted for the steps."
        )
    stages = [stage for stage in recording.steps.stage_names if recording.windows_of(stage)]
    if stages and all(is_device_untraced(recording, stage) for stage in stages):
        was_asked = not all(window.notes and window.notes.get("host_only") for window in recording.windows)
        warnings.append("The GPU was not traced, so layers and operators show only the host." + _OF_CUPTI * was_asked)
    if share := _replayed_share(recording):
        warnings.append(
            f"{percent(share)} of the GPU's work is replayed from CUDA graphs. It counts for the line, layer and phase "
            "that launched its graph, and what lies inside a graph has no figures of its own."
        )
    return warnings


def without_slowed_steps(steps: Steps, about: About) -> tuple[Steps, list[str]]:
    """CUPTI can leave every launch slower after a window. Such steps do not show the job as it runs without us."""
    if not (about.get("devices") and steps.traced.any()):
        return steps, []
    kind, warnings = steps.kind.copy(), []
    is_later = np.arange(len(steps)) > steps.traced.argmax()
    for stage in steps.stage_names:
        plain = steps.in_stage(stage) & (steps.kind == STEADY) & ~steps.traced
        before, after = steps.duration_us[plain & ~is_later], steps.duration_us[plain & is_later][:_COMPARED_AFTER]
        if min(len(before), len(after)) >= _FEWEST_BEFORE and np.percentile(after, 10) > _SLOWED * before.max():
            kind[plain & is_later] = DISTURBED
            warnings.append(
                f"Since the first window, {stage} steps take {percent(np.median(after) / np.median(before) - 1)} "
                f"longer, as a GPU's tracer can cause. The baseline is the {len(before)} steps before it. For more, "
                "give a later --skip, or --steps 0."
            )
    return replace(steps, kind=kind), warnings


def _replayed_share(recording: Recording) -> float:
    replayed = whole = 0
    for window in recording.windows:
        ns, is_replayed = window.trace.duration[window.work], window.is_replayed(window.work)
        replayed, whole = replayed + int(ns[is_replayed].sum()), whole + int(ns.sum())
    return replayed / (whole or 1)
