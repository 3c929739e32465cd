"""Each finding, with the address at which the page shows its evidence."""

import json

from msgspec import Struct

from stepscope.findings.exhibit import Shown
from stepscope.render.page.sheets.scene import Place
from stepscope.render.words.findings import how_much, how_to_try, saved_shares, what_it_saves, where_it_is
from stepscope.render.words.lines import NearLine, lines_around
from stepscope.render.words.view import View
from stepscope.tables.findings import FindingRow

_PLACES: dict[Shown, Place] = {
    Shown.LINES: {"view": "source"},
    Shown.LAYERS: {"view": "layers", "each": 1},
    Shown.OPERATORS: {"view": "operators", "of": "operators"},
    Shown.KERNELS: {"view": "operators", "of": "kernels"},
    Shown.SPANS: {"view": "timeline"},
    Shown.COPIES: {"view": "device"},
    Shown.DEVICES: {"view": "device"},
    Shown.CRITICAL_PATH: {"view": "device"},
    Shown.STEPS: {"view": "steps"},
    Shown.MEMORY: {"view": "memory"},
    Shown.JOB: {"view": "job"},
    Shown.COMPILATIONS: {"view": "compiling"},
    Shown.BALANCE: {"view": "ranks"},
    Shown.COLLECTIVES: {"view": "ranks"},
    Shown.RANKS: {"view": "run"},
}


class FindingCard(Struct):
    row: FindingRow
    where: str | None
    saves: str | None
    how_much: str | None
    shares: tuple[float | None, float | None, float | None]  # The expected saving, the least and the most.
    command: str | None
    source: list[NearLine]
    names: list[str]  # Of the things that are its evidence.
    evidence: Place


def finding_cards(view: View) -> list[FindingCard]:
    return [_card(view, row, number) for number, row in enumerate(view.tables.findings, 1)]


def _card(view: View, row: FindingRow, number: int) -> FindingCard:
    saves, names = what_it_saves(row), json.loads(row.evidence_names)
    return FindingCard(
        row=row,
        where=where_it_is(row),
        saves=saves,
        how_much=saves and how_much(view, row),
        shares=saved_shares(view, row),
        command=how_to_try(row),
        source=lines_around(view, row.file, row.line, row.rank) if row.file and row.line else [],
        names=names,
        evidence={"finding": number} | _evidence(view, row, names),
    )


def _evidence(view: View, row: FindingRow, names: list[str]) -> Place:
    shown = Shown(row.evidence_in)
    place = _PLACES[shown] | {key: value for key in ("stage", "rank") if (value := getattr(row, key)) is not None}
    if shown is Shown.STEPS:
        return place | {"by": names[0]}
    if shown is Shown.LAYERS:
        return place | {"model": row.model, "layer": row.layer if row.layer in names else names[0]}
    if shown is Shown.LINES:
        return place | dict(zip(("file", "line"), line_in_source(view, row), strict=True))
    return place


def line_in_source(view: View, row: FindingRow) -> tuple[str | None, int | None]:
    """A library has no source in the run. Its function is shown under the user's line that called it."""
    if row.evidence_in != Shown.LINES.value:
        return (row.file, row.line) if (row.file, row.line) in view.source else (None, None)
    names = json.loads(row.evidence_names)
    caller = next((each for each in view.tables.library if each.rank == row.rank and each.function in names), None)
    return (caller or row).file, (caller or row).line
