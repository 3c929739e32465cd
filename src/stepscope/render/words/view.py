"""The part of a job that a report shows, and how much of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from stepscope.errors import UsageError
from stepscope.tables.catalog import Tables
from stepscope.tables.ranks import RankRow
from stepscope.tables.steps import Steps
from stepscope.tables.time import StageRow
from stepscope.text import duration, named_ranks, percent

_WORTH_SAYING = 0.05


@dataclass(frozen=True)
class Options:
    stage: str | None = None
    rank: int | None = None
    layers: bool = False  # All of them, unfolded.
    steps: bool = False  # Each on its own.
    shapes: bool = False  # Operators by input shape.
    full: bool = False  # Every row, and names uncut.
    view: str | None = None  # One subject, in place of the whole report.


class _OfRank(Protocol):
    @property
    def rank(self) -> int: ...


class _OfStage(_OfRank, Protocol):
    @property
    def stage(self) -> str | None: ...


_RankRow = TypeVar("_RankRow", bound=_OfRank)
_StageRow = TypeVar("_StageRow", bound=_OfStage)
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class View:
    tables: Tables
    steps: Callable[[int], Steps]
    options: Options
    rank: int
    stage: str | None
    summary: StageRow | None  # None where no step of the stage has ended.

    @classmethod
    def choose(cls, tables: Tables, steps: Callable[[int], Steps], options: Options) -> "View":
        """By default the training stage, or else the longest, of the first rank that traced it."""
        rows = tables.stages
        ranks = ranks_to_show(tables)
        if options.rank is not None:
            if options.rank not in ranks:
                raise UsageError(f"There is no rank {options.rank}. The job has {named_ranks(ranks)}.")
            ranks, rows = [options.rank], [row for row in rows if row.rank == options.rank]
        if options.stage is not None:
            names = ", ".join(dict.fromkeys(row.stage for row in rows))
            rows = [row for row in rows if row.stage == options.stage]
            if not rows:
                known = f"The stages are {names}." if names else "No step was found."
                raise UsageError(f"There is no stage {options.stage!r}. {known}")
        if not rows:
            return cls(tables, steps, options, ranks[0], None, None)
        stage = max(rows, key=lambda row: (row.stage == "train", row.steps * row.mean_us)).stage
        summary = min((row for row in rows if row.stage == stage), key=lambda row: (not row.traced_steps, row.rank))
        return cls(tables, steps, options, summary.rank, stage, summary)

    @cached_property
    def has_many_ranks(self) -> bool:
        return len(ranks_to_show(self.tables)) > 1

    @cached_property
    def job_us(self) -> float:
        """The rank's wall time. 0 where only its steps are known."""
        rows = self.of_rank(self.tables.job)
        return sum(row.total_us or 0 for row in rows) if any(row.total_us and not row.stage for row in rows) else 0

    @cached_property
    def source(self) -> dict[tuple[str, int], str]:
        return {(row.file, row.line): row.text for row in self.tables.source}

    @cached_property
    def about(self) -> RankRow:
        return next(iter(self.of_rank(self.tables.ranks)), RankRow(self.rank, None))

    def text_of(self, file: str | None, line: int | None) -> str:
        """Empty where the run does not hold the line."""
        return self.source.get((file or "", line or 0), "").strip()

    def of_rank(self, rows: Sequence[_RankRow]) -> list[_RankRow]:
        return [row for row in rows if row.rank == self.rank]

    def own(self, rows: Sequence[_StageRow]) -> list[_StageRow]:
        return [row for row in rows if row.rank == self.rank and row.stage == self.stage]

    def first(self, count: int, rows: Sequence[_Item]) -> Sequence[_Item]:
        return rows if self.options.full else rows[:count]

    @property
    def period(self) -> str:
        """What the times that come from traces are for."""
        return "in all" if self.summary is None else "a step"

    @property
    def traced_step(self) -> str:
        """Ends the heading of times that come from traces, where those add up to another step than the headline's."""
        summary = self.summary
        if summary and summary.traced_us and abs(summary.traced_us / summary.mean_us - 1) > _WORTH_SAYING:
            return f", in a traced step of {duration(summary.traced_us)}"
        return ""

    def whole(self, times_us: Iterable[float]) -> float:
        """What the shares of these times are of: the traced step, where there is one."""
        return (self.summary and self.summary.traced_us) or sum(times_us)

    def time(self, per_step_us: float | None, total_us: float) -> float:
        return total_us if self.summary is None else per_step_us or 0

    def calls(self, total: int) -> float:
        return total / self._whole_traced_steps

    @cached_property
    def _whole_traced_steps(self) -> int:
        return max(self.summary.traced_steps, 1) if self.summary else 1


def ranks_to_show(tables: Tables) -> list[int]:
    absent = ("missing", "unreadable")
    return sorted({row.rank for row in tables.stages} | {r.rank for r in tables.ranks if r.status not in absent}) or [0]


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def shares(parts: Mapping[str, float | None], whole: float) -> str:
    """Such as "compute 60%, copies 2%", without what would show as 0%."""
    fractions = ((name, share(part, whole) or 0) for name, part in parts.items())
    return ", ".join(f"{name} {percent(fraction)}" for name, fraction in fractions if fraction > 0.005)


def layer_label(model: str | None, name: str | None) -> str:
    return name or model or "no layer"
