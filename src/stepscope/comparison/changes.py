"""Which parts, phases, lines, layers, operators and kernels account for the change in one stage."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from statistics import median

from msgspec.structs import asdict, replace

from stepscope.comparison.difference import ChangeRow, LayerChangeRow, LineChangeRow
from stepscope.format.samples import MAIN
from stepscope.format.step_log import PHASES
from stepscope.tables.catalog import Tables
from stepscope.tables.lines import LineRow

Key = tuple[str | None, str | None]  # A name, and for a layer its model.
Costs = Callable[[Tables], Iterable[tuple[int, Key, float | None]]]  # rank, key and time for each step
Sides = Sequence[Sequence[Tables]]  # The base's runs, then the new ones.

_FEWEST_FOR_A_DRIFT = 3


def phase_changes(sides: Sides, stage: str | None) -> list[ChangeRow]:
    def costs(tables: Tables) -> Iterable[tuple[int, Key, float | None]]:
        rows = (row for row in tables.stages if row.stage == stage)
        return ((row.rank, (phase, None), getattr(row, f"{phase}_us")) for row in rows for phase in PHASES)

    return list(_changes(sides, stage, costs).values())


def part_changes(sides: Sides) -> list[ChangeRow]:
    def costs(tables: Tables) -> Iterable[tuple[int, Key, float | None]]:
        rows = tables.job if any(row.total_us and not row.stage for row in tables.job) else ()
        return ((row.rank, (row.part, row.stage), row.total_us) for row in rows)

    return [replace(row, stage=stage) for (_, stage), row in _changes(sides, None, costs).items()]


def line_changes(sides: Sides, stage: str | None) -> list[LineChangeRow]:
    """An edit moves lines, so a line is known by its function and its text. Its file may be moved, or a copy."""
    known: dict[Key, LineRow] = {}
    before, after = ({PurePath(row.file).name for run in side for row in run.lines if row.file} for side in sides)

    def costs(tables: Tables) -> Iterable[tuple[int, Key, float | None]]:
        source = {(row.file, row.line): row.text.strip() for row in tables.source}
        steps = {row.rank: row.steps for row in tables.stages if row.stage == stage}
        for row in tables.lines:
            if (row.process, row.stage) == (MAIN, stage) and row.file and row.line and row.rank in steps:
                text = source.get((row.file, row.line)) or f"{row.function}, line {row.line}"
                file = name if (name := PurePath(row.file).name) in before and name in after else ""
                known[key := (text, f"{file} {row.function} {row.phase}")] = row
                yield row.rank, key, max(row.total_us, row.device_us or 0) / steps[row.rank]

    changes = ((row, known[key]) for key, row in _changes(sides, stage, costs).items())
    return [LineChangeRow(**asdict(row), phase=at.phase, file=at.file or "", line=at.line or 0) for row, at in changes]


def named_changes(sides: Sides, stage: str | None, table: str) -> list[ChangeRow]:
    def costs(tables: Tables) -> Iterable[tuple[int, Key, float | None]]:
        return ((row.rank, (row.name, None), row.per_step_us) for row in getattr(tables, table) if row.stage == stage)

    return list(_changes(sides, stage, costs).values())


def layer_changes(sides: Sides, stage: str | None) -> list[LayerChangeRow]:
    """The layer that itself changed most comes first, before those that merely hold it."""

    def costs(tables: Tables) -> Iterable[tuple[int, Key, float | None]]:
        # Host and device work overlap, so the longer is what the layer costs.
        rows = (row for row in tables.layers if row.stage == stage)
        return ((row.rank, (row.name, row.model), max(row.host_us, row.device_us)) for row in rows)

    rows = _changes(sides, stage, costs)
    own = {key: [row.base_us or 0, row.new_us or 0] for key, row in rows.items()}
    for key, row in rows.items():
        if (parent := _parent(key, rows)) is not None:
            # A block that came or went is one change, at its top.
            loser = key if None in (rows[parent].base_us, rows[parent].new_us) else parent
            own[loser] = [own[loser][0] - (row.base_us or 0), own[loser][1] - (row.new_us or 0)]
    # A machine that was slower in one window is slower in every layer.
    ratios = [new / base for base, new in own.values() if min(base, new) > 0]
    drift = median(ratios) if len(ratios) >= _FEWEST_FOR_A_DRIFT else 1
    order = sorted(rows, key=lambda key: -min(abs(own[key][1] - own[key][0] * each) for each in (1, drift)))
    return [
        LayerChangeRow(
            stage, key[0], rows[key].base_us, rows[key].new_us, rows[key].change_us, key[1], own[key][1] - own[key][0]
        )
        for key in order
    ]


def _parent(key: Key, known: dict[Key, ChangeRow]) -> Key | None:
    name, model = key
    while name:
        name = name.rpartition(".")[0]
        if (name, model) in known:
            return name, model
    return None


def _changes(sides: Sides, stage: str | None, costs: Costs) -> dict[Key, ChangeRow]:
    """The largest first. Where one side did not trace the stage, nothing is known to be added or removed."""
    before, after = (_means(runs, costs) for runs in sides)
    rows = {
        key: ChangeRow(stage, key[0], before.get(key), after.get(key), after.get(key, 0) - before.get(key, 0))
        for key in (before | after if before and after else ())
    }
    return dict(sorted(rows.items(), key=lambda item: -abs(item[1].change_us)))


def _means(runs: Sequence[Tables], costs: Costs) -> dict[Key, float]:
    """Over every run and rank that measured the stage."""
    sums: dict[Key, float] = defaultdict(float)
    measured = set()
    for run, tables in enumerate(runs):
        for rank, key, cost_us in costs(tables):
            if cost_us is not None:
                sums[key] += cost_us
                measured.add((run, rank))
    return {key: total / len(measured) for key, total in sums.items()}
