"""The user's program, as `run` and `tune` take it."""

import shutil
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stepscope.errors import UsageError

# From the program's name on, every word is the program's.
PROGRAM_COMES_LAST = {"allow_interspersed_args": False, "ignore_unknown_options": True}
ProgramWords = Annotated[
    list[str] | None,
    typer.Argument(metavar="SCRIPT | -m MODULE | -- COMMAND", help="The program, then its own arguments."),
]


def command_of(words: list[str], verb: str) -> list[str]:
    forms = f"`stepscope {verb} train.py`, `stepscope {verb} -m module` or `stepscope {verb} -- COMMAND`"
    if not words or words == ["-m"]:
        raise UsageError(f"Name a program to run: {forms}.")
    first = words[0]
    if first.startswith("-m"):
        return [_python(), *words]
    if first.startswith("-"):
        raise UsageError(f"`{verb}` has no option {first}. See `stepscope {verb} --help`.")
    # The parser has dropped the `--`.
    follows_dashes = sys.argv[-len(words) - 1 :][:1] == ["--"]
    if shutil.which(first) and (follows_dashes or not (first.endswith(".py") or _is_python_script(Path(first)))):
        return words
    if not Path(first).exists():
        raise UsageError(f"There is no {'command' if follows_dashes else 'script'} {first}. Use {forms}.")
    return [_python(), *words]


def _is_python_script(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"python" in file.readline(200)
    return False


def _python() -> str:
    """Where stepscope is installed on its own, as by pipx, the script belongs to the Python on PATH."""
    if find_spec("torch") is not None:
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable
