"""Run folders, and which of them are parts of one job: where ranks write to their own node's disk, each has one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from stepscope.errors import InputError
from stepscope.format.about import About
from stepscope.format.layout import ABOUT_FILE, FLIGHT_FILE, FORMAT, RANK_PREFIX, RUN_FILE, STEP_LOG, WINDOW_MARK
from stepscope.format.notes import FIRST_STEP_PATIENCE_US
from stepscope.read import files
from stepscope.read.files import Entry
from stepscope.read.locate.dumps import dumps_among
from stepscope.read.locate.source import RankSource, Source
from stepscope.read.rank_folder import read_about, read_object, read_steps

Listing = Callable[[str], list[Entry]]
_RANK_FOLDER = re.compile(rf"{RANK_PREFIX}([0-9]+)")


@dataclass(frozen=True)
class Run:
    path: str
    started_ns: int
    format: object
    ranks: dict[int, str]

    @cached_property
    def about(self) -> About:
        return read_about(self.ranks[min(self.ranks)]) if self.ranks else {}

    @cached_property
    def ended_ns(self) -> float:
        steps = read_steps(self.ranks[min(self.ranks)], self.about, 0)
        if not len(steps):
            return self.started_ns + 1000 * FIRST_STEP_PATIENCE_US
        return float(steps.start_ns[-1] + 1000 * steps.duration_us[-1])

    def overlaps(self, other: "Run") -> bool:
        return self.started_ns <= other.ended_ns and other.started_ns <= self.ended_ns


def as_run(folder: Entry, listing: Listing) -> Run | None:
    """A rank's own folder, given alone, is a run of that rank."""
    entries, own = {entry.name: entry.path for entry in listing(folder.path)}, _RANK_FOLDER.fullmatch(folder.name)
    if STEP_LOG in entries or (own and ABOUT_FILE in entries):
        facts = read_object(files.join(folder.folder, RUN_FILE))
        ranks = {int(own[1]) if own else read_about(folder.path).get("rank", 0): folder.path}
    else:
        facts = read_object(entries[RUN_FILE]) if RUN_FILE in entries else {}
        ranks = {int(found[1]): path for name, path in entries.items() if (found := _RANK_FOLDER.fullmatch(name))}
        inside = (entry.name for path in ranks.values() for entry in listing(path))
        if not ({"format", "started_ns"} <= facts.keys() or any(name in (ABOUT_FILE, STEP_LOG) for name in inside)):
            return None
    started = facts.get("started_ns")
    started = started if isinstance(started, int) else int(folder.modified * 1e9)
    return Run(folder.path, started, facts.get("format", FORMAT), ranks)


def newest_runs(runs: list[Run], count: int) -> list[tuple[list[Run], list[Run]]]:
    """Gives each job's parts, and the folders that would complete it but ran at another time."""
    left = sorted(runs, key=lambda run: (run.started_ns, run.path), reverse=True)
    chosen: list[tuple[list[Run], list[Run]]] = []
    while left and len(chosen) < count:
        first, *left = left
        parts, strangers, held = [first], list[Run](), set(first.ranks)
        # Jobs that ran side by side are told apart by their names.
        for other in sorted(left, key=lambda run: files.name_of(run.path) != files.name_of(first.path)):
            if len(held) >= first.about.get("world_size", 1):
                break
            is_alike = all(other.about.get(key) == first.about.get(key) for key in ("world_size", "command"))
            if is_alike and held.isdisjoint(other.ranks):
                (parts if first.overlaps(other) else strangers).append(other)
                held.update(parts[-1].ranks)
        # A copy of a run began at the very same moment.
        left = [run for run in left if run not in parts and run.started_ns != first.started_ns]
        chosen.append((parts, [run for run in strangers if held.isdisjoint(run.ranks)]))
    return chosen


def source_of_run(top: str, parts: list[Run], strangers: list[Run], listing: Listing) -> Source:
    path = parts[0].path
    for run in parts:
        if not isinstance(run.format, int) or run.format > FORMAT:
            raise InputError(
                f"{run.path} was recorded by a newer stepscope, in format {run.format}, and this one reads "
                f"up to format {FORMAT}. Upgrade stepscope."
            )
    folders = sorted(item for run in parts for item in run.ranks.items())
    if not folders:
        raise InputError(f"{path} holds no rank's files. If the job has just begun, try again after its first step.")
    dumps = dumps_among(entry for run in parts for entry in listing(run.path))
    dumps |= {rank: one.path for rank, own in folders for one in listing(own) if one.name == FLIGHT_FILE}
    ranks = [
        RankSource.of(rank, own, [one for one in listing(own) if WINDOW_MARK in one.name], dumps.get(rank))
        for rank, own in folders
    ]
    inputs = [files.join(run.path, RUN_FILE) for run in parts] + [
        one.path for _, own in folders for one in listing(own)
    ]
    warnings = [f"{run.path} has ranks that this run lacks, but ran at another time." for run in strangers[:1]]
    notice = f"Reading the newest run, {path}" + f", from {len(parts)} folders in {top}" * (len(parts) > 1)
    above = top if len(parts) > 1 else None
    return Source(files.name_of(path), path, ranks, inputs, warnings, None if path == top else notice, above)
