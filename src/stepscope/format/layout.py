"""The names of a run folder's files, and how they come to be."""

import errno
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FORMAT = 2
_TRIES, _BETWEEN_TRIES_S = 20, 0.02
DEFAULT_OUT = "stepscope-runs"

# In the run's folder. RUN_FILE holds {"format": FORMAT, "started_ns": ..., "world_size": ...}.
RUN_FILE = "run.json"
EXIT_FILE = "exit.json"  # {"pid": ..., "exited_ns": ...}, of the process that `stepscope run` started.
PAGE_FILE = "report.html"
CAPTURE_FILE = "capture.json"
RANK_PREFIX = "rank-"

# In each rank's folder.
ABOUT_FILE = "about.json"
STEP_LOG = "steps.bin"
NOTES_LOG = "notes.jsonl"
SAMPLES_FILE = "samples.json"
WHEREABOUTS_FILE = "whereabouts.json"
FLIGHT_FILE = "collectives.dump"  # Of torch's flight recorder, as torch gives it.
ALLOCATOR_FILE = "allocator.json"
WINDOW_MARK = ".pt.trace"  # A window keeps this in its name when it is unpacked or copied.
WINDOW_SUFFIX = f"{WINDOW_MARK}.json.gz"


class Busy(PermissionError):
    """Windows replaces no file that a reader has open. The next write may succeed."""


def rank_folder(run: Path, rank: int) -> Path:
    return run / f"{RANK_PREFIX}{rank}"


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Gives a hidden path to write, which then takes the place of `path`, so no reader sees half a file."""
    draft = path.with_name(f".{os.getpid()}-{threading.get_ident()}-{path.name}")
    try:
        yield draft
        _replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, path: Path) -> None:
    for _ in range(_TRIES):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(_BETWEEN_TRIES_S)
    raise Busy(errno.EACCES, "Another program holds the file", str(path))
