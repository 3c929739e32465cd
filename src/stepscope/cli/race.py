"""`stepscope race`"""

import time
from functools import partial
from typing import Annotated

import typer

from stepscope.cli.turns import INTERRUPTED, Network, NoShield, Seconds, watching
from stepscope.cli.verdict import AsJson, FailAbove, Page, Stage, exit_by_gate, limit_of, show
from stepscope.comparison.difference import Difference
from stepscope.comparison.paired import settles
from stepscope.errors import UsageError
from stepscope.text import counted
from stepscope.trials.entrant import Program
from stepscope.trials.explanation import explained
from stepscope.trials.heat import Track
from stepscope.trials.race import Race
from stepscope.trials.shield.shield import Protection, shield


def race(
    base: Annotated[str, typer.Argument(help="The command from before the change, in quotes.")],
    new: Annotated[str, typer.Argument(help="The command from after it.")],
    as_json: AsJson = False,
    html: Page = None,
    fail_above: FailAbove = None,
    stage: Stage = None,
    seconds: Seconds = 240,
    network: Network = False,
    no_shield: NoShield = False,
) -> None:
    """Run two programs in turns, and say which has the faster steps. Neither leaves a mark."""
    if not (base.strip() and new.strip()):
        raise UsageError('Give two commands, as in `stepscope race "python old.py" "python new.py"`.')
    timed = stage or Program.stage
    before, after = Program("BASE", ["sh", "-c", base], timed), Program("NEW", ["sh", "-c", new], timed)
    found = raced(before, after, limit_of(fail_above), seconds, Protection(not no_shield, network))
    show(found, as_json, html)
    exit_by_gate(found, fail_above)


def raced(base: Program, new: Program, limit: float, seconds: int, protection: Protection) -> Difference:
    with shield(protection) as shielded:
        running = Race(Track(shielded, (base, new), time.monotonic() + seconds, explains=True))
        with watching(seconds, protection) as watch:
            running.run(partial(settles, limit=limit), lambda _: watch.tell(_so_far(running)))
        if not running.heats:
            raise typer.Exit(INTERRUPTED)
        return explained(running, limit, 1e6 * (time.monotonic() - watch.began))


def _so_far(running: Race) -> str:
    change, low, high = running.interval
    return f"{change:+.1%} ({low:+.1%} to {high:+.1%}) after {counted(len(running.heats), 'pair')}"
