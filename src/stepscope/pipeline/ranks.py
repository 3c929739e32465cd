"""What ran on each rank, and which ranks are missing or died."""

import shlex
import socket
import time
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stepscope.analysis.distributed.hangs import Position, hang_rows
from stepscope.analysis.recording import Recording
from stepscope.errors import InputError
from stepscope.format.whereabouts import Whereabouts
from stepscope.read.flight import Flight, read_flight
from stepscope.read.locate.source import RankSource
from stepscope.read.rank_folder import read_whereabouts
from stepscope.tables.catalog import Tables
from stepscope.tables.ranks import HangRow, RankRow
from stepscope.text import named_ranks

_LARGEST_WORLD = 2**18  # Anything larger comes from a damaged file.
_SILENCE_NS = 300 * 10**9  # Or 20 steps. A rank on another host that has logged nothing for longer is taken for dead.
_ENDINGS = {
    "died": "stopped recording without finishing (killed, or hung)",
    "exception": "ended with an exception",
    "signal": "ended on a signal",
}


@dataclass(frozen=True)
class Life:
    """What a rank's files say of it. Whether it still runs is decided where the report is made."""

    row: RankRow
    world_size: int
    is_recorded: bool  # By stepscope, and not a trace from elsewhere.
    is_damaged: bool
    pid: int | None
    started_ns: int
    silent_after_ns: int  # A living rank will have logged more by then.
    last_step: str | None
    seen: Whereabouts | None = None
    flight: Flight | None = None


def life_of(recording: Recording, tables: Tables, source: RankSource) -> Life:
    about, steps, flight = recording.about, recording.steps, None
    seen = read_whereabouts(source.folder) if source.folder and about.get("world_size", 1) > 1 else None
    try:
        flight = read_flight(source.flight) if source.flight else None
    except InputError as error:
        if source.folder is None:
            raise
        tables.warnings.append(str(error))
    headers = [window.trace.header for window in recording.windows]
    sizes = [
        about.get("world_size"),
        *(max(members, default=0) + 1 for members in (flight.members.values() if flight else ())),
        *(window.trace.distributed.get("world_size") for window in recording.windows),
    ]
    devices = [row.name for row in tables.devices] + [device["name"] for device in about.get("devices", [])]
    row = RankRow(
        rank=recording.rank,
        status=about.get("ended"),
        host=about.get("host") or next((str(header["host_name"]) for header in headers if "host_name" in header), None),
        command=shlex.join(about.get("command", [])) or None,
        python=about.get("versions", {}).get("python"),
        torch=about.get("versions", {}).get("torch"),
        cpu=about.get("cpu"),
        cores=about.get("cores"),
        device=next(filter(None, devices), None),
        batch_shape=_batch_shape(recording),
        threads=about.get("threads"),
        queued=about.get("waiting_for_core"),
        options=None if source.folder is None else _options(about.get("settings", {})),
    )
    started_ns = about.get("started_ns", 0)
    last_ns, step_ns = (int(steps.start_ns[-1]), int(steps.duration_us[-1] * 1000)) if len(steps) else (started_ns, 0)
    return Life(
        row=row,
        world_size=max((size for size in sizes if isinstance(size, int) and size <= _LARGEST_WORLD), default=1),
        is_recorded=source.folder is not None,
        is_damaged=recording.is_damaged,
        pid=about.get("pid"),
        started_ns=started_ns,
        silent_after_ns=max(last_ns, seen["seen_ns"] if seen else 0) + max(_SILENCE_NS, 20 * step_ns),
        last_step=f"{steps.stage_names[steps.stage[-1]]} step {steps.step[-1]}" if len(steps) else None,
        seen=seen,
        flight=flight,
    )


def _options(settings: dict[str, Any]) -> str:
    """Those that decide what a trace holds."""
    flags = [f"--{name}" for name in ("memory", "shapes", "stacks") if settings.get(name)]
    backend = settings.get("backend", "kineto")
    return " ".join(flags + [f"--backend {backend}"] * (backend != "kineto"))


def _batch_shape(recording: Recording) -> str | None:
    facts = recording.about.get("stage_facts", {})
    shapes = (facts[stage].get("batch_shape") for stage in sorted(facts, key=lambda stage: stage != "train"))
    return next(filter(None, shapes), None)


def rank_rows(lives: dict[int, Life], unreadable: list[int], offsets_us: dict[int, float]) -> list[RankRow]:
    rows = {
        rank: replace(life.row, status=_status(life), clock_offset_us=offsets_us.get(rank))
        for rank, life in lives.items()
    }
    rows |= {rank: RankRow(rank, "unreadable") for rank in unreadable}
    # Whoever opens one trace of a job knows that it has more.
    if len(rows) > 1 or any(life.is_recorded for life in lives.values()):
        world_size = max(life.world_size for life in lives.values())
        rows |= {rank: RankRow(rank, "missing") for rank in range(world_size) if rank not in rows}
    return [rows[rank] for rank in sorted(rows)]


def hangs_of(rows: list[RankRow], lives: dict[int, Life]) -> list[HangRow]:
    known = {rank: (life.seen, life.flight) for rank, life in lives.items()}
    return hang_rows({row.rank: Position(row.status, *known.get(row.rank, (None, None))) for row in rows})


def _status(life: Life) -> str | None:
    if life.row.status or life.is_damaged or not life.is_recorded:
        return life.row.status
    if life.row.host != socket.gethostname() or not life.pid:
        return "running" if time.time_ns() < life.silent_after_ns else "died"
    import psutil

    try:
        process = psutil.Process(life.pid)
        # A process that began after the recording did has only inherited the number.
        is_same = process.create_time() < life.started_ns / 1e9 + 5
        return "running" if is_same and process.status() != psutil.STATUS_ZOMBIE else "died"
    except psutil.Error:
        return "died"


def rank_warnings(rows: list[RankRow], lives: dict[int, Life]) -> list[str]:
    warnings = []
    if missing := [row.rank for row in rows if row.status == "missing"]:
        warnings.append(
            f"Found no files of {named_ranks(missing)}, so the report covers {len(lives):,} of {len(rows):,} ranks. "
            "If they wrote to other nodes' disks, copy the folders side by side and read the folder above them."
        )
    for status, ending in _ENDINGS.items():
        ranks = [row.rank for row in rows if row.status == status]
        if ranks and (len(rows) > 1 or status == "died"):
            last = lives[ranks[0]].last_step
            when = f"after {last}" if last else "before the end of its first step"
            warnings.append(
                f"{named_ranks(ranks).capitalize() if len(rows) > 1 else 'The run'} {ending}, "
                f"{f'rank {ranks[0]} ' if len(ranks) > 1 else ''}{when}."
            )
    return warnings
