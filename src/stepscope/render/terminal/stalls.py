"""Steps that hung or stalled, and runs that became slower."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from stepscope.render.terminal.console import labelled, plain, table
from stepscope.render.terminal.view import View, layer_label
from stepscope.tables.stalls import SlowdownRow, StallRow
from stepscope.text import counted, duration

_STALLS = 2


def brief(view: View) -> Iterator[RenderableType]:
    # A stall on any rank stalls them all.
    rows = [row for row in view.tables.stalls if view.options.rank in (None, row.rank)]
    rows = [row for row in rows if view.options.stage in (None, row.stage)]
    rows = [row for row in rows if row.ended or not view.tables.hangs]
    rows.sort(key=lambda row: (row.ended, -row.duration_us))
    lines = [_stall(view, row) for row in view.first(_STALLS, rows)]
    if len(rows) > len(lines):
        lines.append(f"{counted(len(rows), 'stall')} in all")
    if lines:
        yield labelled(plain("Stalls", "bold yellow"), lines)
    if slowdowns := [_slowdown(view, rows) for rows in _by_window(view).values()]:
        yield labelled(plain("Slowdown", "bold yellow"), view.first(1, slowdowns[::-1]))


def details(view: View) -> Iterator[RenderableType]:
    for step, rows in _by_window(view).items():
        cells = [[_name(row), row.kind, *map(duration, (row.base_us, row.new_us, row.change_us))] for row in rows]
        yield table(
            [
                f"Slower by step {step}" + f" on rank {rows[0].rank}" * view.has_many_ranks,
                "kind",
                "before",
                "after",
                "change",
            ],
            cells,
            whole=True,
        )


def _stall(view: View, row: StallRow) -> str:
    step = f"{f'rank {row.rank}, ' * view.has_many_ranks}{f'{row.stage} ' * (row.stage != view.stage)}step {row.step}"
    if row.ended:
        line = f"{step} took {duration(row.duration_us)}" + f", not {duration(row.usual_us)}" * bool(row.usual_us)
    else:
        line = f"{step} had not ended after {duration(row.duration_us)} (it hangs, or died there)"
    return line + f", in {row.phase}" * bool(row.phase) + f", at {row.where}" * bool(row.where)


def _by_window(view: View) -> dict[int, list[SlowdownRow]]:
    """Of the rank on which a layer grew most: the others only wait for it."""
    rows = [row for row in view.tables.slowdowns if row.stage == view.stage and view.options.rank in (None, row.rank)]
    culprit = max(rows, key=lambda row: row.change_us if row.kind == "layer" else 0, default=None)
    windows = defaultdict(list)
    for row in rows:
        if culprit is not None and row.rank == culprit.rank:
            windows[row.step].append(row)
    return windows


def _slowdown(view: View, rows: list[SlowdownRow]) -> str:
    largest = {row.kind: row for row in reversed(rows)}
    step = largest.get("step", rows[0])
    causes = [largest[kind] for kind in ("phase", "layer", "operator") if kind in largest]
    grown = ", ".join(f"{row.kind} {_name(row)} +{duration(row.change_us)}" for row in causes if row.change_us > 0)
    line = f"steps went from {duration(step.base_us)} to {duration(step.new_us)} by step {step.step}: {grown}"
    return f"on rank {step.rank}, " * view.has_many_ranks + line.removesuffix(": ")


def _name(row: SlowdownRow) -> str:
    return layer_label(row.model, row.name) if row.kind == "layer" else row.name or "step"
