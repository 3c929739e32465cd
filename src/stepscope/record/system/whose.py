"""Whose code a file holds."""

import os
import re
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path

OUR_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_LIBRARY_FOLDERS = (
    *(f"{sysconfig.get_path(name)}{os.sep}" for name in ("stdlib", "platstdlib", "scripts")),
    OUR_FOLDER,
)
# Inductor names its files by their hash, in whichever folder it is given.
_LIBRARY_PART = re.compile(r"site-packages|dist-packages|torchinductor_|\bc[a-z2-7]{51}\.py$")
# Libraries run the code that they write, such as a dataclass's, under the name that `python -c` has too.
_IS_ONE_LINER = "-c" in sys.orig_argv[:4] and "--multiprocessing-fork" not in sys.orig_argv
_TYPED_IN = ("<stdin>", "<ipython-input", "<python-input", *["<string>"] * _IS_ONE_LINER)


@lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith(_TYPED_IN)
    return not file.startswith(_LIBRARY_FOLDERS) and not _LIBRARY_PART.search(file)


def is_outside_torch(file: str) -> bool:
    """For a program that is all installed packages."""
    _, is_packaged, path = file.rpartition(f"-packages{os.sep}")
    return bool(is_packaged) and path.partition(os.sep)[0] not in ("torch", "stepscope")
