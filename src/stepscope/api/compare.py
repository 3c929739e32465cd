"""What `compare` gives."""

import os
from collections.abc import Callable

from msgspec.structs import asdict

from stepscope.api.report import PathLike
from stepscope.api.table import Table
from stepscope.comparison.compare import SAME_WITHIN, Run, difference
from stepscope.comparison.difference import ChangeRow, Difference, LayerChangeRow, LineChangeRow, StageChangeRow
from stepscope.errors import UsageError
from stepscope.pipeline.job import Job, analyse
from stepscope.read.locate.search import find_newest
from stepscope.read.locate.source import Source
from stepscope.tables.columns import columns_of_rows


class Comparison:
    """The fields of `diff --json`, as attributes. It prints as `diff` does, and shows the page in Jupyter."""

    def __init__(self, found: Difference) -> None:
        self._difference = found
        self.verdict: str = found.verdict
        self.stage = found.stage
        self.change = found.change
        self.change_low = found.change_low
        self.change_high = found.change_high
        self.limit = found.limit
        self.per_sample = found.per_sample
        self.race = None
        self.base = asdict(found.base)
        self.new = asdict(found.new)
        self.warnings = list(found.warnings)
        self.stages = Table([columns_of_rows(StageChangeRow, found.stages)])
        self.phases = Table([columns_of_rows(ChangeRow, found.phases)])
        self.parts = Table([columns_of_rows(ChangeRow, found.parts)])
        self.lines = Table([columns_of_rows(LineChangeRow, found.lines)])
        self.layers = Table([columns_of_rows(LayerChangeRow, found.layers)])
        self.operators = Table([columns_of_rows(ChangeRow, found.operators)])
        self.kernels = Table([columns_of_rows(ChangeRow, found.kernels)])

    def __repr__(self) -> str:
        from stepscope.render.terminal.console import as_text
        from stepscope.render.terminal.difference import render_difference

        return as_text(render_difference(self._difference))

    def _repr_html_(self) -> str:
        from stepscope.render.page.html import diff_page, notebook_cell

        return notebook_cell(diff_page(self._difference), repr(self))


def compare(base: PathLike, new: PathLike, *, runs: int = 1, stage: str | None = None) -> Comparison:
    """What changed from `base` to `new`. Of a folder of runs, each side pools the newest `runs`."""
    return Comparison(difference_of(os.fspath(base), os.fspath(new), runs, stage)[0])


def difference_of(
    base: str,
    new: str,
    runs: int,
    stage: str | None,
    limit: float = SAME_WITHIN,
    open_job: Callable[[Source], Job] = analyse,
) -> tuple[Difference, list[str]]:
    """Also gives the files that were read."""
    if runs < 1:
        raise UsageError(f"runs must be 1 or more, not {runs}.")
    sources = [find_newest(path, runs) for path in (base, new)]
    base_runs, new_runs = ([_run(open_job(source)) for source in side] for side in sources)
    found = difference(base_runs, new_runs, limit, stage)
    found.warnings += [f"{run.label}: {text}" for run in base_runs + new_runs for text in run.tables.warnings]
    for path, side in zip((base, new), sources, strict=True):
        if len(side) < runs:
            found.warnings.append(f"{path} holds {len(side)} of the {runs} runs asked for.")
    return found, [path for side in sources for source in side for path in source.inputs]


def _run(job: Job) -> Run:
    return Run(job.source.label, job.tables, job.steps(job.ranks[0]))
