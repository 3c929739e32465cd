"""The notes of what `torch.compile` did, which may come before there is a folder to write them to."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stepscope.format.layout import NOTES_LOG
from stepscope.format.notes import CompilationNote

_MOST_NOTES = 10_000
_EARLIER_RUNS = 3


class Compilations:
    def __init__(self) -> None:
        self._waiting: list[CompilationNote] = []
        self._count = 0
        self._missed_before: set[str] | None = None

    def add(self, notes: list[CompilationNote]) -> bool:
        """False once there are too many to keep."""
        self._waiting += notes[: max(_MOST_NOTES - self._count, 0)]
        self._count += len(notes)
        return self._count <= _MOST_NOTES

    def take(self, folder: Path) -> Iterator[CompilationNote]:
        while self._waiting:
            note = self._waiting.pop(0)
            if note["keys"] and self._missed_before is None:
                self._missed_before = set(_keys_missed_by_earlier_runs(folder))
            if not set(note["keys"]).isdisjoint(self._missed_before or ()):
                note["cache"] = "lost"
            yield note


def _keys_missed_by_earlier_runs(folder: Path) -> Iterator[str]:
    with suppress(OSError):
        logs = [log for log in folder.parents[1].glob(f"*/{folder.name}/{NOTES_LOG}") if log.parent != folder]
        for log in sorted(logs, key=lambda log: log.stat().st_mtime)[-_EARLIER_RUNS:]:
            for line in log.read_bytes().splitlines():
                with suppress(ValueError, TypeError, KeyError):
                    yield from map(str, json.loads(line)["keys"])
