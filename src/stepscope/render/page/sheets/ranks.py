"""Each rank's own work beside its waiting, and the collectives between them."""

from collections import defaultdict

from msgspec import Struct

from stepscope.format.step_log import PHASES
from stepscope.render.page.sheets.scene import Absence, Part, Scene, parts
from stepscope.render.words.ranks import dearest_collectives, ranks_sentence, work_and_waiting
from stepscope.tables.ranks import CollectiveRow, RankRow
from stepscope.tables.time import StageRow
from stepscope.text import named_ranks

_ABSENT = {"missing": "left no files", "unreadable": "could not be read"}


class RankLoad(Struct):
    rank: int
    host: str | None
    status: str | None
    step_us: float | None
    own_us: float | None
    waiting_us: float | None
    bubble_us: float | None
    parts: list[Part]  # Its own work by phase, and then its waiting.


class Collective(Struct):
    row: CollectiveRow
    in_all_us: float  # On the mean rank.


class RanksSheet(Struct):
    sentence: str | None
    absent_ranks: list[str]
    loads: list[RankLoad]
    holds_waiting: list[str]  # Phases.
    collectives: list[Collective] | Absence


class RunSheet(Struct):
    ranks: list[RankRow]
    stages: list[StageRow]


def ranks_sheet(scene: Scene) -> RanksSheet:
    tables, loads = scene.tables, work_and_waiting(scene)
    stages = {row.rank: row for row in tables.stages if row.stage == scene.stage}
    balance, by_phase = [row for row in tables.balance if row.stage == scene.stage], defaultdict(list)
    for row in balance:
        by_phase[row.rank].append((row.phase, row.phase, row.own_us))

    def load_of(about: RankRow) -> RankLoad:
        stage, load = stages.get(about.rank), loads.get(about.rank)
        found = RankLoad(about.rank, about.host, about.status, None, None, None, None, [])
        if stage:
            found.step_us, found.bubble_us = stage.mean_us, stage.bubble_us
        if load:
            found.own_us, found.waiting_us = load.own_us, load.waiting_us
            waiting = "waiting", "waiting", load.waiting_us
            found.parts = parts(load.own_us + load.waiting_us, *by_phase[about.rank], waiting)
        return found

    known = {rank: RankRow(rank, None) for rank in stages} | {row.rank: row for row in tables.ranks}
    absent = {words: [row.rank for row in tables.ranks if row.status == status] for status, words in _ABSENT.items()}
    waited_in = {row.phase for row in balance if row.waiting_us > 0}
    return RanksSheet(
        sentence=ranks_sentence(scene),
        absent_ranks=[f"{named_ranks(ranks).capitalize()} {words}." for words, ranks in absent.items() if ranks],
        loads=[load_of(about) for about in known.values()] if len(known) > 1 else [],
        holds_waiting=[phase for phase in PHASES if phase in waited_in],
        collectives=[Collective(row, row.total_us * row.calls) for row in dearest_collectives(scene)]
        or scene.untraced("collectives")
        or Absence("No collectives here", "What was traced of this stage holds none."),
    )


def run_sheet(scene: Scene) -> RunSheet:
    return RunSheet(scene.tables.ranks, scene.tables.stages)
