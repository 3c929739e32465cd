"""Why a job stopped: ranks that hang, and memory that ran out."""

from msgspec import Struct

from stepscope.format.memory import ROLE_NAMES
from stepscope.render.words.view import View
from stepscope.tables.memory import HeldMemoryRow, OutOfMemoryRow
from stepscope.tables.ranks import HangRow
from stepscope.text import counted, duration, named_ranks, size

HELD_ROLES = [role for role in ROLE_NAMES if role != "other"]
_NEARLY_ALL = 0.9
_STATES = {
    "waiting": "waiting in {call}",
    "mismatched": "called {call}",
    "absent": "did not arrive",
    "failed": "raised an error of its own",
    "died": "died, and was last seen up to a second before",
    "ended": "finished without it",
    "missing": "left no files",
}


class OutOfMemory(Struct):
    title: str
    amounts: str
    row: OutOfMemoryRow
    held: list[HeldMemoryRow]  # The largest first.


def hang_title(rows: list[HangRow]) -> str:
    causes = [row for row in rows if row.is_cause]
    if any(row.state == "mismatched" for row in rows):
        return f"{hung_ranks(causes).capitalize() if causes else 'The ranks'} called another collective than the rest."
    return f"The job stopped for {hung_ranks(causes)}." if causes else "The ranks wait for each other."


def hung_ranks(rows: list[HangRow]) -> str:
    return f"{'rank' if sum(row.count for row in rows) == 1 else 'ranks'} {', '.join(row.ranks for row in rows)}"


def hang_state(row: HangRow) -> str:
    call = " ".join(filter(None, [row.collective or "a collective", row.shapes and f"of {row.shapes}"]))
    call += f" in {row.group}" * (row.group not in (None, "default_pg", "undefined"))
    when = f", in {row.stage} step {row.step}" * (row.stage is not None)
    still = f", for {duration(row.still_us)}" * (row.state in ("waiting", "absent") and (row.still_us or 0) > 1e6)
    return _STATES[row.state].format(call=call) + when + still


def last_out_of_memory(view: View) -> OutOfMemory | None:
    """Of the first rank that ran out."""
    rows = [row for row in view.tables.out_of_memory if view.options.rank in (None, row.rank)]
    if not rows:
        return None
    row = next(each for each in reversed(rows) if each.rank == rows[0].rank)
    where = [
        view.has_many_ranks and f"on {named_ranks({each.rank for each in rows})}",
        row.stage and f"in {row.stage} step {row.step}",
        row.phase and f"in {row.phase}",
        row.model and (f"in layer {row.layer} of {row.model}" if row.layer else f"in {row.model}"),
    ]
    times = sum(each.rank == row.rank for each in rows)
    title = f"Out of memory {', '.join(map(str, filter(None, where)))}".strip() + f" ({counted(times, 'time')})" * (
        times > 1
    )
    held = [each for each in view.tables.held_memory if (each.rank, each.error) == (row.rank, row.error)]
    return OutOfMemory(f"{title}.", _amounts(row), row, held if view.options.full else _without_hollow(held))


def _amounts(row: OutOfMemoryRow) -> str:
    parts = sorted(((getattr(row, f"{role}_bytes") or 0, name) for role, name in ROLE_NAMES.items()), reverse=True)
    asked = f"It asked for {size(row.asked_bytes)}. " * bool(row.asked_bytes)
    reserved = f", of {size(row.reserved_bytes)} reserved," * bool(row.reserved_bytes)
    listed = ", ".join(f"{name} {size(count)}" for count, name in parts if count)
    free = f" The largest free block had {size(row.largest_free_bytes)}." * (row.largest_free_bytes is not None)
    return f"{asked}Tensors held {size(row.allocated_bytes)}{reserved} on {row.device or 'its device'}: {listed}.{free}"


def _without_hollow(rows: list[HeldMemoryRow]) -> list[HeldMemoryRow]:
    """A layer that is little but one child is left to that child."""
    totals = {(row.model, row.name): sum(getattr(row, f"{role}_bytes") or 0 for role in HELD_ROLES) for row in rows}
    parents = {key: (key[0], key[1].rpartition(".")[0]) for key in totals if key[1]}
    hollow = {parent for key, parent in parents.items() if totals[key] >= _NEARLY_ALL * totals.get(parent, 0)}
    return [row for row in rows if (row.model, row.name) not in hollow]
