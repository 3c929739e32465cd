"""What every view of a report needs: the job's ranks and stages, its findings, and why it stopped."""

from msgspec import Struct

from stepscope.render.page.sheets.findings import FindingCard, finding_cards
from stepscope.render.page.sheets.memory import holders
from stepscope.render.page.sheets.scene import Part, Scene, page_of_rank
from stepscope.render.words.failures import (
    OutOfMemory,
    hang_state,
    hang_title,
    hung_ranks,
    last_out_of_memory,
)
from stepscope.tables.ranks import HangRow

_MOST_HANGS = 200


class Hang(Struct):
    ranks: str
    state: str
    row: HangRow


class Summary(Struct):
    ranks: list[int]
    stages: list[list[str | None]]  # Of each of those.
    first_rank: int
    first_stage: str | None
    is_live: bool
    has_source: bool
    has_others: bool  # Other ranks, or collectives with them.
    warnings: list[str]
    findings: list[FindingCard]
    hang_title: str | None
    hangs: list[Hang]
    out_of_memory: OutOfMemory | None
    held_then: list[Part]
    page_of_rank: str  # A command, with RANK for the rank.
    export: str


def summary_sheet(scene: Scene, stages: dict[int, list[str | None]]) -> Summary:
    tables, error = scene.tables, last_out_of_memory(scene)
    return Summary(
        ranks=list(stages),
        stages=list(stages.values()),
        first_rank=scene.rank,
        first_stage=scene.stage,
        is_live=any(row.status == "running" for row in tables.ranks),
        has_source=bool(tables.source or tables.lines),
        has_others=len(tables.ranks) > 1 or scene.has_many_ranks or bool(tables.collectives),
        warnings=list(dict.fromkeys(tables.warnings)),
        findings=finding_cards(scene),
        hang_title=hang_title(tables.hangs) if tables.hangs else None,
        hangs=[Hang(hung_ranks([row]), hang_state(row), row) for row in tables.hangs[:_MOST_HANGS]],
        out_of_memory=error,
        held_then=holders(error.row, error.row.allocated_bytes) if error else [],
        page_of_rank=page_of_rank(scene.path, "RANK"),
        export=f"stepscope export --format chrome -o timeline.json.gz {scene.path}",
    )
