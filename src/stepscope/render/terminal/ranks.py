"""How the ranks compare, and how they wait for each other."""

from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.format.step_log import PHASES
from stepscope.render.terminal.console import labelled, table
from stepscope.render.terminal.device import rate
from stepscope.render.words.ranks import dearest_collectives, ranks_sentence, work_and_waiting
from stepscope.render.words.view import View, share
from stepscope.tables.ranks import CollectiveRow
from stepscope.text import NOT_MEASURED, duration, percent, size


def brief(view: View) -> Iterator[RenderableType]:
    if sentence := ranks_sentence(view):
        yield labelled("Ranks", [f"{sentence} See --rank and --full."])
    stages = [row for row in view.tables.stages if row.stage == view.stage and row.bubble_us is not None]
    if stages:
        bubbles = [f"rank {row.rank} {percent(share(row.bubble_us, row.mean_us))}" for row in view.first(8, stages)]
        yield labelled("Bubble", [", ".join(bubbles) + ", …" * (len(bubbles) < len(stages))])
    for longest in dearest_collectives(view)[: 0 if stages else 1]:
        yield labelled("Comms", [_collective(longest)])


def details(view: View) -> Iterator[RenderableType]:
    rows = [row for row in view.tables.stages if row.stage == view.stage]
    if len(rows) > 1:
        columns = ["median_us", *(f"{phase}_us" for phase in PHASES)]
        own_us = {rank: load.own_us for rank, load in work_and_waiting(view).items()}
        cells = [
            [str(row.rank), duration(own_us.get(row.rank)), *(duration(getattr(row, column)) for column in columns)]
            for row in rows
        ]
        yield table(["Ranks", "own work", "a step", *PHASES], cells)
    cells = [
        [
            row.name,
            size(row.bytes),
            f"{row.calls:,}",
            duration(row.total_us),
            duration(row.wait_us),
            rate(row.bus_bytes_per_second),
            NOT_MEASURED if row.last_rank is None else str(row.last_rank),
        ]
        for row in dearest_collectives(view)
    ]
    if cells:
        yield table(["Collectives", "size", "calls", "a call", "waiting", "bus speed", "last"], cells, whole=True)


def _collective(row: CollectiveRow) -> str:
    line = row.name + f" of {size(row.bytes)}" * bool(row.bytes) + f" takes {duration(row.total_us)}"
    if row.wait_us:
        line += f", {percent(share(row.wait_us, row.total_us))} waiting" + f", mostly for rank {row.last_rank}" * (
            row.last_rank is not None
        )
    return line
