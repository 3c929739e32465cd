"""How the ranks compare."""

from collections import defaultdict

from msgspec import Struct

from stepscope.render.words.headline import span
from stepscope.render.words.view import View
from stepscope.tables.ranks import CollectiveRow


class Load(Struct):
    """A rank's mean step."""

    own_us: float = 0
    waiting_us: float = 0


def ranks_sentence(view: View) -> str | None:
    steps = [row.median_us for row in view.tables.stages if row.stage == view.stage]
    return f"{len(steps):,} ranks take {span(min(steps), max(steps))} a step." if len(steps) > 1 else None


def work_and_waiting(view: View) -> dict[int, Load]:
    loads: dict[int, Load] = defaultdict(Load)
    for row in view.tables.balance:
        if row.stage == view.stage:
            loads[row.rank].own_us += row.own_us
            loads[row.rank].waiting_us += row.waiting_us
    return dict(loads)


def dearest_collectives(view: View) -> list[CollectiveRow]:
    rows = [row for row in view.tables.collectives if row.stage == view.stage]
    return sorted(rows, key=lambda row: -row.total_us * row.calls)
