"""When ranks stop: which wait in a collective, and for whom."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stepscope.format.notes import Frame, line_of
from stepscope.format.whereabouts import Whereabouts, hang_us
from stepscope.read.flight import Flight, Issued
from stepscope.tables.ranks import HangRow
from stepscope.text import listed_ranks

WAITING, ABSENT, MISMATCHED, FAILED, DIED, ENDED, MISSING = (
    *("waiting", "absent", "mismatched", "failed"),
    *("died", "ended", "missing"),
)
_OUTLIVED_NS = 2_500_000_000  # A rank is seen every second, so one that was seen this much later did outlive another.
_UNEVEN = ("all_to_all", "scatter", "gather", "send", "recv")  # Whose ranks may give different shapes.
_EVEN = ("reduce_scatter", "_base", "into_tensor")


class Position(NamedTuple):
    """All that is known of where a rank is."""

    status: str | None
    seen: Whereabouts | None
    flight: Flight | None


class _Stop(NamedTuple):
    state: str
    collective: Issued | None = None


def hang_rows(ranks: dict[int, Position]) -> list[HangRow]:
    """Empty unless a rank is stuck in a collective, or was left in one by another."""
    outlived_ns = _outlived_before_ns(ranks)
    stops = {rank: _stop_of(position, outlived_ns) for rank, position in ranks.items()}
    waiting = [ranks[rank] for rank, stop in stops.items() if stop.state == WAITING]
    mismatch = next(_mismatches(ranks), {})
    # A collective also fails when a healthy job is stopped, and its ranks end one by one.
    is_broken = bool(mismatch) or any(stop.state in (DIED, FAILED) for stop in stops.values())
    is_deserted = any(stop.state == ENDED for stop in stops.values())
    if not any(is_broken or _is_stuck(each) or (is_deserted and each.seen and each.seen["error"]) for each in waiting):
        return []
    causes = _odd_ones(mismatch)
    stops |= {rank: _Stop(MISMATCHED if rank in causes or not causes else WAITING, mismatch[rank]) for rank in mismatch}
    if not mismatch:
        # A rank that is gone explains why others are elsewhere, and one with no files is the last resort.
        tiers = ((FAILED, DIED), (ABSENT, ENDED), (MISSING,))
        causes = next(filter(None, ({rank for rank in stops if stops[rank].state in tier} for tier in tiers)), set())
        causes = _awaited(stops, ranks, causes) or causes
    return _rows(ranks, stops, causes)


def _stop_of(position: Position, outlived_ns: int) -> _Stop:
    seen, issued = position.seen, position.flight.issued if position.flight else []
    pending = next((each for each in issued if each.is_pending), None)
    if seen is None:
        if position.flight is not None:
            return _Stop(WAITING, pending) if pending else _Stop(ABSENT)
        return _Stop(ENDED if position.status == "finished" else DIED if position.status == "died" else MISSING)
    if position.status == "finished" and not seen["error"]:
        return _Stop(ENDED)
    if seen["error"]:
        return _Stop(FAILED) if seen["error"] == "own" else _Stop(WAITING, pending or _on_stack(seen, issued[-1:]))
    is_waiting = pending is not None or _is_in_collective(seen, has_flight=position.flight is not None)
    if position.status == "died" and not (is_waiting and _is_stuck(position)) and seen["seen_ns"] < outlived_ns:
        return _Stop(DIED)
    return _Stop(WAITING, pending or _on_stack(seen, [])) if is_waiting else _Stop(ABSENT)


def _is_stuck(position: Position) -> bool:
    seen = position.seen
    return seen is None or seen["still_us"] >= hang_us(seen["usual_us"])


def _outlived_before_ns(ranks: dict[int, Position]) -> int:
    """A rank that was last seen before this died alone. Else all were killed at once, as by a scheduler."""
    last_seen = ((each.status, each.seen["seen_ns"]) for each in ranks.values() if each.seen)
    return max((ns - (0 if status in ("exception", "signal") else _OUTLIVED_NS) for status, ns in last_seen), default=0)


def _is_in_collective(seen: Whereabouts, has_flight: bool) -> bool:
    """With no flight recorder, a backward pass that runs no Python is taken to wait for DDP's gradients."""
    innermost = seen["stack"][-1].file if seen["stack"] else ""
    return "/torch/distributed/" in innermost or (not has_flight and "/torch/autograd/" in innermost)


def _on_stack(seen: Whereabouts, failed: list[Issued]) -> Issued | None:
    """A collective that has raised is no longer pending, and gloo's sends and receives are never recorded."""
    called = next((frame.function for frame in seen["stack"] if frame.file.endswith("distributed_c10d.py")), None)
    line = line_of(seen["stack"])
    same = (each for each in failed if each.frame and line and each.frame[:2] == line[:2])
    return next(same, called and Issued("", "", None, called, "", True, None)) or None


def _mismatches(ranks: dict[int, Position]) -> Iterator[dict[int, Issued]]:
    """Each rank's call, where a group's ranks made different ones in the same place of its order. The first first."""
    places: dict[tuple[int, str, tuple[int, ...]], dict[int, Issued]] = defaultdict(dict)
    for rank, position in ranks.items():
        for each in position.flight.issued if position.flight else ():
            if each.number is not None and position.flight:
                places[each.number, each.group, tuple(position.flight.members.get(each.group, ())[:2])][rank] = each
    return (places[place] for place in sorted(places) if len(set(map(_signature, places[place].values()))) > 1)


def _signature(issued: Issued) -> tuple[str, str]:
    may_differ = any(word in issued.name for word in _UNEVEN) and not any(word in issued.name for word in _EVEN)
    return issued.name, "" if may_differ else issued.shapes


def _odd_ones(calls: dict[int, Issued]) -> set[int]:
    """None where no call has most of the ranks."""
    counts = Counter(map(_signature, calls.values())).most_common(2)
    is_clear = len(counts) > 1 and counts[0][1] > counts[1][1]
    return {rank for rank, issued in calls.items() if is_clear and _signature(issued) != counts[0][0]}


def _awaited(stops: dict[int, _Stop], ranks: dict[int, Position], candidates: set[int]) -> set[int]:
    """Those that belong to a group in which another waits. A rank whose groups are not known may."""
    groups = {stop.collective.group for stop in stops.values() if stop.collective}
    flights = ((rank, ranks[rank].flight) for rank in candidates)
    return {rank for rank, flight in flights if flight is None or "" in groups or not groups.isdisjoint(flight.groups)}


def _rows(ranks: dict[int, Position], stops: dict[int, _Stop], causes: set[int]) -> list[HangRow]:
    alike: dict[object, list[int]] = defaultdict(list)
    for rank, stop in sorted(stops.items()):
        seen, call = ranks[rank].seen, stop.collective
        stack = tuple(frame[:2] for frame in seen["stack"] if frame.is_users) if seen and stop.state != ENDED else ()
        alike[
            rank not in causes, stop.state, call and (call.name, call.shapes, call.description, call.frame), stack
        ].append(rank)
    rows = [_row(own, [ranks[rank] for rank in own], stops[own[0]], own[0] in causes) for own in alike.values()]
    return sorted(rows, key=lambda row: (not row.is_cause, row.state == WAITING, -row.count))


def _row(ranks: list[int], positions: list[Position], stop: _Stop, is_cause: bool) -> HangRow:
    seen, call = positions[0].seen if stop.state != ENDED else None, stop.collective
    frame: Frame | None = (call and call.frame) or (line_of(seen["stack"]) if seen else None)
    return HangRow(
        ranks=listed_ranks(ranks),
        count=len(ranks),
        state=stop.state,
        is_cause=is_cause,
        collective=call.name if call else None,
        group=(call.description or call.group or None) if call else None,
        shapes=(call.shapes or None) if call else None,
        stage=seen["stage"] if seen else None,
        step=seen["step"] if seen else None,
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        function=frame.function if frame else None,
        still_us=max(each.seen["still_us"] for each in positions if each.seen) if seen else None,
    )
