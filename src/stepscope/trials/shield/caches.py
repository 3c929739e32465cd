"""What one start of a program leaves for the next: compiled code and other caches, but no checkpoint."""

import re
from collections.abc import Mapping
from pathlib import Path

from stepscope.trials.shield.view import link_or_copy, written_files

_CACHE = re.compile(r"\.pyc$|/torchinductor_|/\.triton/|/\.nv/|/\.cache/(huggingface|torch|torch_extensions)/")
_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "HF_DATASETS_CACHE")


def keep_caches(private: Path, caches: Path, environment: Mapping[str, str]) -> None:
    folders = [environment[name] for name in _VARIABLES if environment.get(name)]
    for seen, file in written_files(private):
        if _CACHE.search(str(seen)) or any(map(seen.is_relative_to, folders)):
            kept = caches / seen.relative_to("/")
            kept.parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(file, kept)
