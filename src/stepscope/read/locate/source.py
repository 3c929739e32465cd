"""The files of one job, by rank."""

import re
from dataclasses import dataclass, field

from stepscope.read.files import Entry


@dataclass(frozen=True)
class RankSource:
    """Paths are absolute, so another process can read them."""

    rank: int
    folder: str | None  # In a run. None for traces from elsewhere.
    traces: list[str]
    size: int  # Of the traces as they are stored, which is what `read_trace` counts its progress in.
    flight: str | None = None  # A dump of torch's flight recorder.

    @classmethod
    def of(cls, rank: int, folder: str | None, traces: list[Entry], flight: str | None = None) -> "RankSource":
        paths = sorted(
            (each.path for each in traces), key=lambda path: re.sub("[0-9]+", lambda n: n[0].zfill(20), path)
        )
        return cls(rank, folder, paths, sum(each.size for each in traces), flight)


@dataclass(frozen=True)
class Source:
    label: str  # The run's, folder's or file's own name.
    path: str
    ranks: list[RankSource]
    inputs: list[str]  # Every file that was taken or looked into. No output may replace one.
    warnings: list[str] = field(default_factory=list)
    notice: str | None = None  # What was chosen, where the path left a choice.
    above: str | None = None  # The folder that holds all of it, where `path` is only one node's part.
