"""`stepscope report`"""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from stepscope.api.output import page_of, write_file, write_json
from stepscope.cli.reading import open_job
from stepscope.errors import UsageError
from stepscope.pipeline.job import Follower, Job, analyse
from stepscope.read.locate.search import find
from stepscope.read.locate.source import Source
from stepscope.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_SHOWING = "What to show"
_REFRESH_S = 2.0
_REST_RATIO = 9  # Following takes a tenth of a core at most from the job that it watches.


class Subject(str, Enum):
    JOB = "job"
    LINES = "lines"
    COMPILE = "compile"


def _shown(flag: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(flag, help=text, rich_help_panel=_SHOWING)
    return option


def report(
    path: Annotated[
        str | None,
        typer.Argument(help="A run folder, a trace file, or a folder of either.", show_default="the newest run"),
    ] = None,
    view: Annotated[
        Subject | None, _shown("--view", "One subject in full: the job by part, its lines, or compiling.")
    ] = None,
    stage: Annotated[str | None, _shown("--stage", "This stage, in place of train.")] = None,
    rank: Annotated[int | None, _shown("--rank", "This rank, in place of the first.")] = None,
    layers: Annotated[bool, _shown("--layers", "Every layer, unfolded.")] = False,
    steps: Annotated[bool, _shown("--steps", "Each step. With --layers, each traced step's layers too.")] = False,
    shapes: Annotated[bool, _shown("--shapes", "Operators by input shape.")] = False,
    full: Annotated[bool, _shown("--full", "Every row of every section, with whole names.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print all the tables as JSON.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write the page to this file.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep the report up to date until the run ends.")] = False,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Read the ranks on this Dask cluster.")] = None,
    peak_flops: Annotated[
        float | None, typer.Option(metavar="RATE", help="One device's peak FLOPs a second, such as 312e12.")
    ] = None,
) -> None:
    """Show where a job's time goes, and what to change."""
    if peak_flops is not None and not 0 < peak_flops < math.inf:
        raise UsageError(f"--peak-flops must be a positive number, such as 312e12, not {peak_flops}.")
    if as_json or html is not None:
        if stage is not None or (rank is not None and as_json) or layers or steps or shapes or full or follow or view:
            raise UsageError(
                "--json and --html hold every stage, rank and row, and take no option that shapes the terminal's "
                "report, except that --html opens on a --rank. To choose rows, use `stepscope sql`."
            )
        _write(open_job(path, cluster, peak_flops, rank=rank), as_json, html, rank)
        return

    # Only this way out needs rich.
    from stepscope.render.terminal.console import console
    from stepscope.render.terminal.report import Options, render

    def draw(job: Job) -> "RenderableType":
        options = Options(stage, rank, layers, steps, shapes, full, view and view.value)
        if follow and _is_running(job) and all(row.stage != stage for row in job.tables.stages):
            options = replace(options, stage=None)  # It may be yet to begin.
        return render(job.tables, job.steps, job.source.label, options)

    follower = Follower() if follow else None
    job = open_job(path, cluster, peak_flops, follower, rank)
    if follow:
        again = partial(analyse, cluster=cluster, peak_flops=peak_flops, follower=follower, rank=rank)
        job = _follow(job, lambda: again(_same_run(job, path)), draw)
    console().print(draw(job))


def _write(job: Job, as_json: bool, html: str | None, rank: int | None) -> None:
    if html is not None:
        write_file(html, page_of(job, rank), job.source.inputs)
        print(f"Wrote {printable(html)}", file=sys.stderr)
    if as_json:
        write_json(job, sys.stdout.buffer)
        sys.stdout.flush()


def _follow(job: Job, read_again: Callable[[], Job], draw: Callable[[Job], "RenderableType"]) -> Job:
    """Gives the job as it was when the run ended, or at Ctrl-C."""
    from rich.live import Live

    from stepscope.render.terminal.console import console

    rest = _REFRESH_S
    with suppress(KeyboardInterrupt), Live(console=console(), auto_refresh=False, transient=True) as live:
        while _is_running(job):
            live.update(draw(job), refresh=True)
            time.sleep(rest)
            began = time.monotonic()
            job = read_again()
            rest = max(_REFRESH_S, _REST_RATIO * (time.monotonic() - began))
    return job


def _is_running(job: Job) -> bool:
    return any(row.status == "running" for row in job.tables.ranks)


def _same_run(job: Job, path: str | None) -> Source:
    """PATH may by now hold a newer run."""
    newest = find(path)
    return newest if newest.label == job.source.label else find(job.source.path)
