"""What `race` and `tune` share: their options, their progress bar and their interrupt."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

import typer
from rich.progress import BarColumn as Bar
from rich.progress import Progress, Task, TextColumn
from rich.progress_bar import ProgressBar

from stepscope.errors import StepscopeError
from stepscope.render.terminal.console import console
from stepscope.text import printable
from stepscope.trials.entrant import Crashed, Dropout, OutOfTime
from stepscope.trials.interrupts import interrupts_deferred
from stepscope.trials.shield.shield import Protection

INTERRUPTED = 130
Seconds = Annotated[int, typer.Option(metavar="N", min=1, help="Stop after so many seconds, at the latest.")]
Network = Annotated[bool, typer.Option("--network", help="Let the program reach the network, as to stream its data.")]
NoShield = Annotated[bool, typer.Option("--no-shield", help="Let the program really write its files, as in CI.")]


@dataclass
class Watch:
    began: float
    tell: Callable[[str], None]
    was_interrupted: bool = False


class _TimeBar(Bar):
    def render(self, task: Task) -> ProgressBar:
        return ProgressBar(total=task.total, completed=task.elapsed or 0, width=self.bar_width)


@contextmanager
def watching(seconds: int, protection: Protection) -> Iterator[Watch]:
    """An interrupt ends the block and nothing more. A program that drops out becomes one clear error."""
    columns = _TimeBar(24), TextColumn("{task.elapsed:.0f} of {task.total} s  {task.description}", markup=False)
    is_live = sys.stderr.isatty()
    # Drawing takes a core from the programs, so it is seldom.
    bar = Progress(*columns, console=console(stderr=True), transient=True, refresh_per_second=1, disable=not is_live)
    task = bar.add_task("Starting", total=seconds)

    def tell(text: str) -> None:
        bar.update(task, description=text) if is_live else print(printable(text), file=sys.stderr, flush=True)

    watch = Watch(time.monotonic(), tell)
    try:
        with interrupts_deferred(), bar:
            yield watch
    except KeyboardInterrupt:
        watch.was_interrupted = True
    except Dropout as dropout:
        raise StepscopeError(f"{dropout.sentence} {_advice(dropout, protection)}".strip()) from None


def _advice(dropout: Dropout, protection: Protection) -> str:
    is_cut_off = protection.is_shielded and not protection.keeps_network
    network = " It ran with no network, which --network gives it." * is_cut_off
    if isinstance(dropout, OutOfTime):
        return f"Raise --seconds.{network}"
    return network.strip() if isinstance(dropout, Crashed) else "Have it take a few dozen steady steps."
