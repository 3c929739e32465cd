"""Steps that hung or stalled, and runs that became slower."""

from collections import defaultdict

from stepscope.render.words.view import View, layer_label
from stepscope.tables.stalls import SlowdownRow, StallRow
from stepscope.text import duration


def worst_stalls(view: View) -> list[StallRow]:
    """Of every rank, as a stall on one stalls them all. Hung ranks say more than their steps that never ended."""
    rows = [row for row in view.tables.stalls if view.options.rank in (None, row.rank)]
    rows = [row for row in rows if view.options.stage in (None, row.stage)]
    rows = [row for row in rows if row.ended or not view.tables.hangs]
    return sorted(rows, key=lambda row: (row.ended, -row.duration_us))


def stall_sentence(view: View, row: StallRow) -> str:
    step = f"{f'rank {row.rank}, ' * view.has_many_ranks}{f'{row.stage} ' * (row.stage != view.stage)}step {row.step}"
    if row.ended:
        line = f"{step} took {duration(row.duration_us)}" + f", not {duration(row.usual_us)}" * bool(row.usual_us)
    else:
        line = f"{step} had not ended after {duration(row.duration_us)} (it hangs, or died there)"
    return line + f", in {row.phase}" * bool(row.phase) + f", at {row.where}" * bool(row.where)


def slowdowns_by_window(view: View) -> dict[int, list[SlowdownRow]]:
    """Of the rank on which a layer grew most: the others only wait for it."""
    rows = [row for row in view.tables.slowdowns if row.stage == view.stage and view.options.rank in (None, row.rank)]
    culprit = max(rows, key=lambda row: row.change_us if row.kind == "layer" else 0, default=None)
    windows = defaultdict(list)
    for row in rows:
        if culprit is not None and row.rank == culprit.rank:
            windows[row.step].append(row)
    return windows


def slowdown_sentence(view: View, rows: list[SlowdownRow]) -> str:
    largest = {row.kind: row for row in reversed(rows)}
    step = largest.get("step", rows[0])
    causes = [largest[kind] for kind in ("phase", "layer", "operator") if kind in largest]
    grown = ", ".join(
        f"{row.kind} {slowed_name(row)} +{duration(row.change_us)}" for row in causes if row.change_us > 0
    )
    line = f"steps went from {duration(step.base_us)} to {duration(step.new_us)} by step {step.step}: {grown}"
    return f"on rank {step.rank}, " * view.has_many_ranks + line.removesuffix(": ")


def slowed_name(row: SlowdownRow) -> str:
    return layer_label(row.model, row.name) if row.kind == "layer" else row.name or "step"
