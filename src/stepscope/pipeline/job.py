"""A path to the tables of its whole job."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

from stepscope.analysis.distributed.disturbance import Disturbance, combined
from stepscope.analysis.recording import Recording
from stepscope.format.privacy import safe_urls
from stepscope.link.window import Window
from stepscope.pipeline.decoding import decoded_ahead
from stepscope.pipeline.executors import executor_for, outcomes
from stepscope.pipeline.merge import Merger, each_line_once
from stepscope.pipeline.reduce import (
    Progress,
    ReadWindow,
    Request,
    read_and_reduce,
    read_clock,
    read_disturbance,
    read_recording,
    read_window,
    reduce_rank,
)
from stepscope.read.locate.search import find
from stepscope.read.locate.source import RankSource, Source
from stepscope.tables.catalog import DETAIL_TABLES, Tables
from stepscope.tables.steps import Steps
from stepscope.text import named_ranks

_MOST_DETAILED_RANKS = 64
_MOST_STEPS_HELD = 500_000  # Of all ranks together.
_MOST_BYTES_FOLLOWED = 40_000_000  # Of windows as they are stored. In memory they take about six times that.
_on_all_cores = partial(read_window, ahead=decoded_ahead)


@dataclass(frozen=True)
class Job:
    source: Source
    tables: Tables
    _sources: dict[int, RankSource]
    _disturbance: Disturbance
    _steps: dict[int, Steps]
    _last_read: dict[int, Recording] = field(default_factory=dict)

    @property
    def ranks(self) -> list[int]:
        """Those that could be read."""
        return list(self._sources)

    def steps(self, rank: int) -> Steps:
        return self._steps[rank] if rank in self._steps else read_clock(self._sources[rank], self._disturbance)

    def recording(self, rank: int) -> Recording:
        """Only one rank's is held at a time."""
        recording = self._last_read.get(rank)
        if recording is None:
            self._last_read.clear()
            recording = self._last_read[rank] = read_recording(
                self._sources[rank], self._disturbance, None, _on_all_cores
            )
        return recording


class Follower:
    """Reads a live run again and again. A window never changes once it is there, so it is parsed once."""

    def __init__(self) -> None:
        self._windows: dict[str, Window] = {}

    def read(self, path: str, progress: Progress | None) -> Window:
        if path not in self._windows:
            self._windows[path] = _on_all_cores(path, progress)
        return self._windows[path]

    def can_hold(self, source: Source) -> bool:
        if sum(rank.size for rank in source.ranks) <= _MOST_BYTES_FOLLOWED:
            return True
        self._windows.clear()
        return False


def analyse(
    path: str | Source | None,
    *,
    cluster: str | None = None,
    peak_flops: float | None = None,
    progress: Progress | None = None,
    follower: Follower | None = None,
    rank: int | None = None,
) -> Job:
    """`rank` is one whose details are wanted, however large the job."""
    source = path if isinstance(path, Source) else find(path)
    remembering = follower.read if follower and cluster is None and follower.can_hold(source) else None
    count = len(source.ranks)
    request = Request(peak_flops, {}, _MOST_STEPS_HELD // count, count <= _MOST_DETAILED_RANKS, rank)
    if count == 1 and cluster is None:
        job = _of_one_rank(source, request, progress, remembering or _on_all_cores)
    elif remembering:
        job = _of_ranks(source, request, progress, None, remembering)
    else:
        with executor_for(source.ranks, cluster) as executor:
            job = _of_ranks(source, request, progress, executor, read_window)
    job.tables.warnings = [safe_urls(text) for text in (*source.warnings, *job.tables.warnings)]
    return job


def _of_one_rank(source: Source, request: Request, progress: Progress | None, read: ReadWindow) -> Job:
    """Its trace may be read on several cores, and is kept for the page and for queries."""
    (only,) = source.ranks
    recording = read_recording(only, {}, progress, read)
    merger = Merger()
    merger.add(only.rank, reduce_rank(request, only, recording))
    return Job(source, merger.merged(), {only.rank: only}, {}, {only.rank: recording.steps}, {only.rank: recording})


def _of_ranks(
    source: Source, request: Request, progress: Progress | None, executor: Executor | None, read: ReadWindow
) -> Job:
    clocked = [rank for rank in source.ranks if rank.folder is not None]
    disturbances = (outcome for _, outcome in outcomes(executor, read_disturbance, clocked))
    request = replace(request, disturbance=combined(one for one in disturbances if not isinstance(one, Exception)))
    merger, steps, done = Merger(), {}, 0
    for rank, outcome in outcomes(executor, partial(read_and_reduce, request, read=read), source.ranks):
        if isinstance(outcome, Exception):
            merger.errors[rank.rank] = outcome.with_traceback(None) if merger.errors else outcome
        else:
            merger.add(rank.rank, outcome)
            if outcome.steps is not None:
                steps[rank.rank] = outcome.steps
        done += rank.size
        if progress:
            progress(done)
    if not merger.tables:
        raise merger.errors[min(merger.errors)]
    sources = {rank.rank: rank for rank in source.ranks if rank.rank in merger.tables}
    tables = merger.merged()
    if not request.detailed:
        _add_details(tables, sources, replace(request, detailed=True), executor)
    return Job(source, tables, sources, request.disturbance, steps)


def _add_details(tables: Tables, sources: dict[int, RankSource], request: Request, executor: Executor | None) -> None:
    """For the first rank and those that findings or the user name, which are read once more."""
    named = {request.chosen_rank, *(row.rank for row in tables.findings)}
    first = min((row.rank for row in tables.operators), default=min(sources))
    chosen = [source for rank, source in sources.items() if rank == first or rank in named]
    results = {rank.rank: outcome for rank, outcome in outcomes(executor, partial(read_and_reduce, request), chosen)}
    for rank in sorted(results):
        if not isinstance(result := results[rank], Exception):
            for name in DETAIL_TABLES:
                getattr(tables, name).extend(getattr(result.tables, name))
    tables.source = each_line_once(tables.source)
    if any(getattr(tables, name) for name in DETAIL_TABLES):
        tables.warnings.append(
            f"With over {_MOST_DETAILED_RANKS} ranks, the tables {', '.join(DETAIL_TABLES)} "
            f"hold only {named_ranks(results)}. For another rank, give `stepscope report` --rank."
        )
