"""The ranks' small tables to the job's."""

import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from msgspec.structs import fields

from stepscope.analysis.distributed.balance import Balance, balance_rows
from stepscope.analysis.distributed.collectives import Matches, clock_offsets_us, collective_rows, transfer_us_by_step
from stepscope.analysis.distributed.pace import Pace
from stepscope.findings.finding import RankFindings
from stepscope.findings.job import job_findings
from stepscope.pipeline.ranks import Life, hangs_of, rank_rows, rank_warnings
from stepscope.pipeline.reduce import RankResult, explained
from stepscope.tables.catalog import ROW_TYPES, Tables
from stepscope.tables.lines import SourceRow
from stepscope.text import named_ranks

_JOINED = [name for name in Tables.__struct_fields__ if name not in ("warnings", "findings")]
_TEXT_COLUMNS = {
    name: [column.name for column in fields(ROW_TYPES[name]) if column.type in (str, str | None)] for name in _JOINED
}


@dataclass
class Merger:
    """Takes ranks in any order, and gives the same tables whatever that was."""

    tables: dict[int, Tables] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)
    _findings: dict[int, RankFindings] = field(default_factory=dict)
    _lives: dict[int, Life] = field(default_factory=dict)
    _paces: dict[str, dict[int, Pace]] = field(default_factory=lambda: defaultdict(dict))
    _matches: Matches = field(default_factory=Matches)

    def add(self, rank: int, result: RankResult) -> None:
        self.tables[rank], self._lives[rank], self._findings[rank] = result.tables, result.life, result.findings
        self._matches.add(rank, result.calls)
        for stage, pace in result.paces.items():
            self._paces[stage][rank] = pace
        if len(self.tables) > 1:
            _share_names(result.tables)

    def merged(self) -> Tables:
        ranks = sorted(self.tables)
        job = Tables(**{name: [row for rank in ranks for row in getattr(self.tables[rank], name)] for name in _JOINED})
        job.source = each_line_once(job.source)
        job.collectives = collective_rows(self._matches)
        job.ranks = rank_rows(self._lives, sorted(self.errors), clock_offsets_us(self._matches))
        job.hangs = hangs_of(job.ranks, self._lives)
        balances = {
            stage: Balance.of(self._paces[stage], transfer_us_by_step(self._matches, stage))
            for stage in sorted(self._paces)
        }
        job.balance = [row for stage, balance in balances.items() for row in balance_rows(stage, balance, job.stages)]
        job.findings = job_findings(job, balances, {rank: self._findings[rank] for rank in ranks})
        said = {rank: self.tables[rank].warnings for rank in ranks}
        said |= {rank: [f"Left out of the report. {explained(error)}"] for rank, error in self.errors.items()}
        job.warnings = rank_warnings(job.ranks, self._lives) + _once_each(said)
        return job


def each_line_once(source: list[SourceRow]) -> list[SourceRow]:
    return [row for _, row in sorted({(row.file, row.line): row for row in source}.items())]


def _share_names(tables: Tables) -> None:
    """Every rank brings its own copy of each kernel's and layer's name, which would be most of the memory."""
    for name in _JOINED:
        for column in _TEXT_COLUMNS[name]:
            for row in getattr(tables, name):
                if type(cell := getattr(row, column)) is str:
                    setattr(row, column, sys.intern(cell))


def _once_each(by_rank: dict[int, list[str]]) -> list[str]:
    """Warnings of different ranks that differ only in their numbers, such as those in a file's name, become one."""
    if len(by_rank) == 1:
        return list(dict.fromkeys(*by_rank.values()))
    alike: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)
    for rank in sorted(by_rank):
        seen: Counter[str] = Counter()
        for text in dict.fromkeys(by_rank[rank]):
            pattern = re.sub("[0-9][0-9,.]*", "#", text)
            seen[pattern] += 1
            alike[pattern, seen[pattern]][rank] = text
    return [_for_ranks(texts) for texts in alike.values()]


def _for_ranks(texts: dict[int, str]) -> str:
    first, *others = texts
    if len(set(texts.values())) == 1:
        return f"{named_ranks(texts).capitalize()}: {texts[first]}"
    return f"Rank {first}: {texts[first]} Likewise {named_ranks(others)}."
