"""One stage's stalls and slowdowns, on every rank."""

from collections import Counter

from msgspec import Struct

from stepscope.render.page.sheets.scene import Absence, Scene
from stepscope.render.words.stalls import slowdown_sentence, slowdowns_by_window, stall_sentence, worst_stalls
from stepscope.tables.stalls import SlowdownRow, StallRow

_MOST_STALLS, _MOST_UNENDED = 2000, 8


class Unended(Struct):
    sentence: str
    row: StallRow


class Slowdown(Struct):
    sentence: str
    rows: list[SlowdownRow]


class StallsSheet(Struct):
    unended: list[Unended]
    unended_total: int
    stalls: list[StallRow]
    total: int
    slowdowns: list[Slowdown]
    elsewhere: dict[str, int]  # How many stalls each other stage has.
    absence: Absence | None


def stalls_sheet(scene: Scene) -> StallsSheet:
    every = worst_stalls(scene)
    unended, ended = ([row for row in every if row.stage == scene.stage and row.ended is has] for has in (False, True))
    slowdowns = [Slowdown(slowdown_sentence(scene, rows), rows) for rows in slowdowns_by_window(scene).values()]
    why = "No step was far slower than its neighbours, and no lasting slowdown was traced."
    why += " A trace from elsewhere shows only a few of its job's steps." * scene.is_foreign
    absence = Absence("No stalls or slowdowns" + f" in {scene.stage}" * bool(scene.stage), why)
    return StallsSheet(
        unended=[Unended(stall_sentence(scene, row), row) for row in unended[:_MOST_UNENDED]],
        unended_total=len(unended),
        stalls=ended[:_MOST_STALLS],
        total=len(ended),
        slowdowns=slowdowns,
        elsewhere=Counter(row.stage for row in every if row.stage != scene.stage),
        absence=None if unended or ended or slowdowns or scene.tables.hangs else absence,
    )
