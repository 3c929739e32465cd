"""`stepscope demo`"""

import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stepscope.api.report import load
from stepscope.cli.race import raced
from stepscope.comparison.compare import SAME_WITHIN
from stepscope.errors import StepscopeError, UsageError
from stepscope.format.layout import DEFAULT_OUT
from stepscope.render.terminal.console import console
from stepscope.render.terminal.difference import render_difference
from stepscope.text import percent
from stepscope.trials.entrant import Program
from stepscope.trials.shield.shield import Protection

_RACE_S = 45


def demo(
    out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="Where its run goes.")] = Path(DEFAULT_OUT),
) -> None:
    """Profile a small training with a mistake in it, and race the fix against it."""
    if find_spec("torch") is None:
        raise UsageError("The demo trains a model, so it needs torch. Install it with `pip install torch`.")
    with tempfile.TemporaryDirectory() as folder:
        # Inside our own package, its lines would not count as a user's.
        script = str(shutil.copy(Path(__file__).with_name("demo_training.py"), Path(folder, "train.py")))
        _say("1. Profiling a small transformer with a mistake in it.")
        print(report := load(_record(out, script)))
        finding = next((row for row in report.findings if row["layer"] == "norm"), None)
        if finding is None:
            raise StepscopeError("The demo's mistake did not show. Try again when the machine is less busy.")
        _say("2. Racing it against the fix, in which `norm` works on the whole batch at once.")
        base, new = Program("BASE", [sys.executable, script]), Program("NEW", [sys.executable, script, "--fixed"])
        found = raced(base, new, SAME_WITHIN, _RACE_S, Protection(is_shielded=False))  # It writes nothing.
    console().print(render_difference(found))
    predicted, low, high = (percent(finding[f"saving_{end}"]) for end in ("fraction", "low", "high"))
    saved, least, most = (percent(-(each or 0)) for each in (found.change, found.change_high, found.change_low))
    _say(f"3. Predicted saving: {predicted} ({low} to {high}). Raced: {saved} ({least} to {most}).")
    print("Now try your own: stepscope run train.py")


def _record(out: Path, script: str) -> Path:
    earlier = set(out.glob("*"))
    command = [sys.executable, "-m", "stepscope", "run", "--out", str(out), script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    made = set(out.glob("*")) - earlier
    if done.returncode != 0 or not made:
        raise StepscopeError(f"The demo's training left no run in {out}. It said: {done.stderr.strip()[-500:]}")
    return max(made)


def _say(text: str) -> None:
    typer.secho(f"\n{text}\n", bold=True)
