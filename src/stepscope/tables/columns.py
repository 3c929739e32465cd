"""Any table as typed columns, the one form in which it goes to users, to SQL and to files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stepscope.format.step_log import KINDS, PHASES
from stepscope.tables.steps import Steps


@dataclass(frozen=True)
class Column:
    """In an array, null is NaN among floats and any negative among integers."""

    type: type  # bool, int, float or str
    values: list[Any] | NDArray[Any]
    labels: Sequence[str | None] | None = None  # What an array of integers stands for, in a column of text.

    def python(self, rows: slice = slice(None)) -> list[Any]:
        values = self.values[rows]
        if isinstance(values, list):
            return values
        missing = np.isnan(values) if values.dtype.kind == "f" else values < 0
        known = np.where(missing, 0, values)
        if self.labels is not None:
            cells = np.array([*self.labels, None], dtype=object)[known]
        else:
            cells = known.astype(self.type).astype(object)
        cells[missing] = None
        return list(cells.tolist())


Columns = dict[str, Column]


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())).values)


def columns_of_rows(row_type: type[Struct], rows: Sequence[Struct]) -> Columns:
    return {
        name: Column(_cell_type(hint), [getattr(row, name) for row in rows])
        for name, hint in get_type_hints(row_type).items()
    }


def _cell_type(hint: Any) -> type:
    first = (get_args(hint) or (hint,))[0]
    return first if isinstance(first, type) else type(first)


def columns_of_steps(steps: Steps) -> Columns:
    columns = {
        "rank": Column(int, np.full(len(steps), steps.rank)),
        "stage": Column(str, steps.stage, steps.stage_names),
        "step": Column(int, steps.step),
        "kind": Column(str, steps.kind, KINDS),
        "traced": Column(bool, steps.traced),
        "samples": Column(int, steps.samples),
        "tokens": Column(int, steps.counter("tokens")),
    }
    for prefix, phases_us in (("", steps.phases_us), ("host_", steps.host_phases_us)):
        # The log's floats have noise past a nanosecond.
        rounded = phases_us.round(3)
        columns[f"{prefix}duration_us"] = Column(float, np.nansum(rounded, axis=1).round(3))
        columns |= {f"{prefix}{phase}_us": Column(float, rounded[:, i]) for i, phase in enumerate(PHASES)}
    return columns | {"bubble_us": Column(float, steps.counter("bubble_us").round(3))}
