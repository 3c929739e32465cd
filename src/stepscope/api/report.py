"""What `load` gives."""

import os
from functools import cached_property

from stepscope.api.output import page_of, write_file
from stepscope.api.parts import parts_of
from stepscope.api.table import Table
from stepscope.pipeline.job import Job, analyse
from stepscope.tables.catalog import ROW_TYPES

PathLike = str | os.PathLike[str]


class Report:
    """The tables of a run or trace, as attributes. It prints as the terminal report, and shows the page in Jupyter."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @property
    def warnings(self) -> list[str]:
        return list(self._job.tables.warnings)

    @cached_property
    def steps(self) -> Table:
        return Table(list(parts_of(self._job, "steps")))

    def __getattr__(self, name: str) -> Table:
        if name not in ROW_TYPES:
            raise AttributeError(f"A report has no {name!r}. Its tables are steps, {', '.join(ROW_TYPES)}.")
        return Table(list(parts_of(self._job, name)))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ROW_TYPES]

    def sql(self, query: str) -> Table:
        """Runs a query in DuckDB's dialect over the tables, and `spans`."""
        from stepscope.api import sql  # Only a query needs DuckDB.

        return sql.query(self._job, query)

    def save_html(self, path: PathLike) -> None:
        """Writes the page, as `report --html` does."""
        write_file(os.fspath(path), page_of(self._job), self._job.source.inputs)

    def __repr__(self) -> str:
        from stepscope.render.terminal.console import as_text
        from stepscope.render.terminal.report import Options, render

        return as_text(render(self._job.tables, self._job.steps, self._job.source.label, Options()))

    def _repr_html_(self) -> str:
        from stepscope.render.page.html import notebook_cell

        return notebook_cell(page_of(self._job), repr(self))


def load(path: PathLike | None = None, *, cluster: str | None = None, peak_flops: float | None = None) -> Report:
    """Reads a run folder, a trace file, or a folder of traces. Of a folder of runs, it takes the newest.

    `cluster` is the address of a Dask scheduler. `peak_flops` is a device's peak rate, in FLOPs a second.
    """
    return Report(analyse(None if path is None else os.fspath(path), cluster=cluster, peak_flops=peak_flops))


def job_of(report: Report) -> Job:
    return report._job
