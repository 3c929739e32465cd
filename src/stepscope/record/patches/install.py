"""Patches go in once and stay, as swapping them would make compiled code compile again."""

import functools

from stepscope.record.patches import cuda, distributed, interruptions, modules, training, workers
from stepscope.record.patches.compiler import frames, graphs, own_code


@functools.cache
def install() -> tuple[str, ...]:
    """Returns what this build of torch does not let us see."""
    modules.patch_module_calls()
    training.patch_constructors()
    training.patch_saves()
    training.patch_generation()
    interruptions.patch_collections()
    cuda.patch_graph_capture()
    distributed.patch_joining()
    distributed.patch_schedules()
    own_code.patch_skipping()
    frames.patch_frames()
    graphs.patch_graphs()
    is_seen = {
        "DataLoader fetches": training.patch_fetches(),
        "inside a DataLoader's workers": workers.patch_workers(),
        "backward passes": training.patch_backward(),
        "optimizer updates": training.patch_updates(),
        "a program's own profiler": interruptions.patch_profilers(),
    }
    return tuple(what for what, seen in is_seen.items() if not seen)
