"""`stepscope tune`"""

import time
from typing import Annotated

import typer

from stepscope.cli.program import PROGRAM_COMES_LAST, ProgramWords, command_of
from stepscope.cli.turns import INTERRUPTED, Network, NoShield, Seconds, watching
from stepscope.cli.verdict import AsJson, Page, Stage, print_json, write_page
from stepscope.errors import UsageError
from stepscope.render.terminal.console import console
from stepscope.render.terminal.tuning import render_tuning
from stepscope.trials.changes import TRIALS
from stepscope.trials.entrant import Program
from stepscope.trials.shield.shield import Protection, shield
from stepscope.trials.tune import Tuner

CONTEXT = PROGRAM_COMES_LAST


def tune(
    program: ProgramWords = None,
    as_json: AsJson = False,
    html: Page = None,
    only: Annotated[str | None, typer.Option(metavar="LIST", help=f"Of {', '.join(TRIALS)}.")] = None,
    stage: Stage = None,
    seconds: Seconds = 600,
    network: Network = False,
    no_shield: NoShield = False,
) -> None:
    """Try changes on a program with no edit, and print those that make it faster. It leaves no mark."""
    original = Program("The original", command_of(program or [], "tune"), stage or Program.stage)
    names, protection = _chosen(only), Protection(not no_shield, network)
    with shield(protection) as shielded, watching(seconds, protection) as watch:
        tuner = Tuner(shielded, original, names, time.monotonic() + seconds, watch.tell)
        tuner.run()
    result = tuner.result()
    if as_json:
        print_json(result)
    else:
        console().print(render_tuning(result))
    if html is not None:
        from stepscope.render.page.html import tuning_page

        write_page(html, tuning_page(result))
    if watch.was_interrupted:
        raise typer.Exit(INTERRUPTED)


def _chosen(only: str | None) -> list[str]:
    wanted = set(TRIALS if only is None else only.replace(",", " ").replace("_", "-").split())
    if not wanted or wanted - TRIALS.keys():
        raise UsageError(f"--only takes some of {', '.join(TRIALS)}, not {only!r}.")
    return [name for name in TRIALS if name in wanted]
