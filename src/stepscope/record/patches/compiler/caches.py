"""Whether Inductor's cache had what was asked of it."""

import os
import sys
import tempfile
from typing import Any

from stepscope.format.notes import CacheResult
from stepscope.record.patches.torch_private import find

_CLUSTER_VARIABLES = ("SLURM_JOB_ID", "KUBERNETES_SERVICE_HOST", "PBS_JOBID", "LSB_JOBID")


class CacheWatch:
    def __init__(self) -> None:
        self._before = _counts()
        self._keys: list[str | None] = []

    def has_compiled(self, graph: Any) -> None:
        """Is told of each of Inductor's graphs, from the cache or not."""
        self._keys.append(getattr(graph, "_fx_graph_cache_key", None))

    def result(self) -> CacheResult | None:
        hits, misses, bypasses = (now - before for now, before in zip(_counts(), self._before, strict=True))
        if misses:
            return "lost" if _ends_with_the_job() else "miss"
        if bypasses or (self._keys and not hits and _is_off()):
            return "off"
        return "hit" if hits else None

    def missed_keys(self) -> list[str]:
        return [key for key in self._keys if key] if self.result() == "miss" else []


def _counts() -> list[int]:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get("inductor", {})
    return [counters.get(f"fxgraph_cache_{name}", 0) for name in ("hit", "miss", "bypass")]


def _is_off() -> bool:
    return bool(find("_inductor.config.force_disable_caches")) or find("_inductor.config.fx_graph_cache") is False


def _ends_with_the_job() -> bool:
    """A cluster gives each job another machine or container, and with it an empty temporary folder."""
    default = os.path.join(tempfile.gettempdir(), "torchinductor_")  # noqa: PTH118
    is_default = os.environ.get("TORCHINDUCTOR_CACHE_DIR", default).startswith(default)
    is_shared = find("_inductor.config.fx_graph_remote_cache")
    return is_default and not is_shared and any(name in os.environ for name in _CLUSTER_VARIABLES)
