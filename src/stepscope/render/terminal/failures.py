"""Why a job stopped: ranks that hang, and memory that ran out. These come before all else."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from stepscope.format.memory import ROLE_NAMES
from stepscope.render.terminal.console import labelled, plain, table
from stepscope.render.terminal.view import View, layer_label
from stepscope.tables.memory import HeldMemoryRow, OutOfMemoryRow
from stepscope.tables.ranks import HangRow
from stepscope.text import counted, duration, named_ranks, size

_MOST_HANGS, _MOST_LAYERS = 6, 5
_RANKS_WIDTH = 13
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


def hangs(view: View) -> RenderableType | None:
    if not (rows := view.tables.hangs):
        return None
    causes = [row for row in rows if row.is_cause]
    title = f"The job stopped for {_named(causes)}." if causes else "The ranks wait for each other."
    if any(row.state == "mismatched" for row in rows):
        title = f"{_named(causes).capitalize() if causes else 'The ranks'} called another collective than the rest."
    lines = [labelled(plain(_named([row]), "bold"), _hang(row), _RANKS_WIDTH) for row in view.first(_MOST_HANGS, rows)]
    more = [plain(f"--full shows all {len(rows):,} places.", "dim")] * (len(lines) < len(rows))
    return Group(plain(title, "bold red"), *lines, *more)


def _named(rows: list[HangRow]) -> str:
    return f"{'rank' if sum(row.count for row in rows) == 1 else 'ranks'} {', '.join(row.ranks for row in rows)}"


def _hang(row: HangRow) -> Iterator[Text]:
    call = " ".join(filter(None, [row.collective or "a collective", row.shapes and f"of {row.shapes}"]))
    call += f" in {row.group}" * (row.group not in (None, "default_pg", "undefined"))
    when = f", in {row.stage} step {row.step}" * (row.stage is not None)
    still = f", for {duration(row.still_us)}" * (row.state in ("waiting", "absent") and (row.still_us or 0) > 1e6)
    yield plain(_STATES[row.state].format(call=call) + when + still)
    if row.file is not None:
        yield plain(f"{row.file}:{row.line} in {row.function}", "cyan")


def out_of_memory(view: View) -> RenderableType | None:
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
    place = [plain(f"{row.file}:{row.line}", "cyan")] if row.file else []
    held = [each for each in view.tables.held_memory if (each.rank, each.error) == (row.rank, row.error)]
    return Group(plain(f"{title}.", "bold red"), *place, plain(_amounts(row)), *_layers(view, held))


def _amounts(row: OutOfMemoryRow) -> str:
    parts = sorted(((getattr(row, f"{role}_bytes") or 0, name) for role, name in ROLE_NAMES.items()), reverse=True)
    asked = f"It asked for {size(row.asked_bytes)}. " * bool(row.asked_bytes)
    reserved = f", of {size(row.reserved_bytes)} reserved," * bool(row.reserved_bytes)
    listed = ", ".join(f"{name} {size(count)}" for count, name in parts if count)
    free = f" The largest free block had {size(row.largest_free_bytes)}." * (row.largest_free_bytes is not None)
    return f"{asked}Tensors held {size(row.allocated_bytes)}{reserved} on {row.device or 'its device'}: {listed}.{free}"


def _layers(view: View, rows: list[HeldMemoryRow]) -> Iterator[RenderableType]:
    """A layer that is little but one child is left to that child."""
    roles = [role for role in ROLE_NAMES if role != "other"]
    counts = {(row.model, row.name): [getattr(row, f"{role}_bytes") for role in roles] for row in rows}
    totals = {key: sum(filter(None, own)) for key, own in counts.items()}
    parents = {key: (key[0], key[1].rpartition(".")[0]) for key in totals if key[1]}
    hollow = {parent for key, parent in parents.items() if totals[key] >= _NEARLY_ALL * totals.get(parent, 0)}
    shown = [key for key in counts if view.options.full or key not in hollow]
    if cells := [[layer_label(*key), *map(size, counts[key])] for key in view.first(_MOST_LAYERS, shown)]:
        yield table(["Held by", *(ROLE_NAMES[role] for role in roles)], cells)
