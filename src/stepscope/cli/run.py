"""`stepscope run`"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stepscope.cli.program import PROGRAM_COMES_LAST, ProgramWords, command_of
from stepscope.errors import StepscopeError
from stepscope.format.layout import PAGE_FILE, RANK_PREFIX, STEP_LOG
from stepscope.launch.program import exit_as, launch
from stepscope.record.settings import BACKENDS, Settings
from stepscope.text import near, printable

CONTEXT = PROGRAM_COMES_LAST
_WINDOWS, _DETAIL = "Which steps to trace", "What a trace holds"


def _option(*flags: str, text: str, panel: str | None = None, value: str | None = None) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(*flags, help=text, rich_help_panel=panel, metavar=value)
    return option


def run(
    program: ProgramWords = None,
    out: Annotated[str, _option("-o", "--out", text="A folder or a URL for runs.", value="DIR")] = Settings.out,
    name: Annotated[str | None, _option("--name", text="The run's name, in place of the time.", value="NAME")] = None,
    skip: Annotated[int, _option("--skip", text="Steps before the first window.", panel=_WINDOWS)] = Settings.skip,
    steps: Annotated[
        int, _option("--steps", text="Steps in a window; 0 for the step clock alone.", panel=_WINDOWS)
    ] = Settings.steps,
    every: Annotated[int | None, _option("--every", text="Another window each so many steps.", panel=_WINDOWS)] = None,
    stop: Annotated[bool, _option("--stop", text="End the program after the first window.", panel=_WINDOWS)] = False,
    ranks: Annotated[
        str | None, _option("--ranks", text="Trace only these, such as 0,8-11.", panel=_WINDOWS, value="LIST")
    ] = None,
    no_auto_trace: Annotated[
        bool, _option("--no-auto-trace", text="Trace no window when steps become slower.", panel=_WINDOWS)
    ] = False,
    memory: Annotated[bool, _option("--memory", text="Allocations, and what each is for.", panel=_DETAIL)] = False,
    shapes: Annotated[bool, _option("--shapes", text="Input shapes, and so FLOPs.", panel=_DETAIL)] = False,
    stacks: Annotated[bool, _option("--stacks", text="Every Python call. Slow and large.", panel=_DETAIL)] = False,
    backend: Annotated[
        str, _option("--backend", text=f"The tracer: {', '.join(BACKENDS)}.", panel=_DETAIL, value="NAME")
    ] = Settings.backend,
    tensorboard: Annotated[bool, _option("--tensorboard", text="Write step times as TensorBoard scalars.")] = False,
    log_speed: Annotated[bool, _option("--log-speed", text="Add the speed to what the program logs.")] = False,
    peak_flops: Annotated[
        float | None, _option("--peak-flops", text="One device's peak FLOPs a second, such as 312e12.", value="RATE")
    ] = None,
) -> None:
    """Profile a program, unchanged. It keeps its output, signals and exit status."""
    options = dict(locals(), auto_trace=not no_auto_trace)
    del options["program"], options["no_auto_trace"]
    settings = Settings.of(**options)
    outcome = launch(command_of(program or [], "run"), settings)
    # Nothing from here on may change the exit status.
    with suppress(KeyboardInterrupt, OSError):
        if outcome.why_no_run is not None:
            _say(outcome.why_no_run)
        elif outcome.runs:
            _summarise(outcome.runs, settings)
    exit_as(outcome.status)


def _summarise(runs: list[Path], settings: Settings) -> None:
    run = max(runs, key=lambda run: sum(log.stat().st_size for log in run.glob(f"{RANK_PREFIX}*/{STEP_LOG}")))
    try:
        _report(run, settings)
    except StepscopeError as error:
        _say(f"No summary: {error}")
    except Exception as error:
        _say(f"The run is in {near(run)}, but its summary failed ({error!r}).")
    if others := [str(near(other)) for other in runs if other != run]:
        _say(f"The program recorded more runs: {', '.join(others)}")


def _report(run: Path, settings: Settings) -> None:
    from stepscope.api.output import page_of, write_file
    from stepscope.cli.reading import open_job
    from stepscope.render.terminal.console import console
    from stepscope.render.terminal.report import Options, render

    job = open_job(str(near(run)), peak_flops=settings.peak_flops)
    print(file=sys.stderr)
    console(stderr=True).print(render(job.tables, job.steps, job.source.label, Options()))
    page = run / PAGE_FILE
    write_file(page, page_of(job), job.source.inputs)
    print(f"\nThe full report: {printable(str(near(page)))}", file=sys.stderr)
    if settings.is_remote:
        from stepscope.record.observers.upload import upload_file

        with suppress(Exception):  # The ranks have said why the store fails.
            upload_file(page, f"{settings.out.rstrip('/')}/{run.name}/{PAGE_FILE}")


def _say(text: str) -> None:
    print(f"stepscope: {printable(text)}", file=sys.stderr)
