"""Every rank's steps on one grid."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from stepscope.format.step_log import PHASES, STEADY
from stepscope.render.page.packing import Section
from stepscope.tables.steps import Floats, Steps
from stepscope.tables.time import StageRow

_MOST_CELLS = 80_000
_MOST_COLUMNS = 240
_FEWEST_COLUMNS = 8

_Row = tuple[NDArray[np.int64], Floats]  # The columns that a rank has, and its mean phases in each.


def heat_map_sections(stages: list[StageRow], steps_of: Callable[[int], Steps]) -> Iterator[Section]:
    """A section for each stage, with mean phases by rank and column. A column is `stride` steps."""
    ranks = sorted({row.rank for row in stages})
    if len(ranks) < 2:
        return
    most_columns = max(_FEWEST_COLUMNS, min(_MOST_COLUMNS, _MOST_CELLS // len(ranks)))
    strides: dict[str, int] = defaultdict(lambda: 1)
    for row in stages:
        strides[row.stage] = max(strides[row.stage], -(-row.steps // most_columns))
    rows: dict[str, dict[int, _Row]] = defaultdict(dict)
    for rank in ranks:
        steps = steps_of(rank)
        for stage in steps.stage_names:
            rows[stage][rank] = _means(steps, stage, strides[stage])
    for stage, by_rank in rows.items():
        columns = np.unique(np.concatenate([own for own, _ in by_rank.values()]))
        cells = np.full((len(by_rank), len(columns), len(PHASES)), np.nan, dtype=np.float32)
        for place, (own, means) in enumerate(by_rank.values()):
            cells[place, np.searchsorted(columns, own)] = means
        stride = strides[stage]
        firsts = (columns * stride).tolist()
        yield {"stage": stage, "ranks": list(by_rank), "stride": stride, "steps": firsts, "phases": cells}


def _means(steps: Steps, stage: str, stride: int) -> _Row:
    """Warm-up and our own pauses differ by rank for no lasting reason, so steady steps alone count."""
    own = steps.in_stage(stage)
    steady = own & (steps.kind == STEADY)
    chosen = steady if steady.any() else own
    columns, column, counts = np.unique(steps.step[chosen] // stride, return_inverse=True, return_counts=True)
    sums = [np.bincount(column, weights=phase, minlength=len(columns)) for phase in steps.phases_us[chosen].T]
    return columns, np.stack(sums, axis=1) / counts[:, None]
