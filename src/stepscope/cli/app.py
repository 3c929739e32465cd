"""The `stepscope` program."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from stepscope import __version__
from stepscope.errors import StepscopeError
from stepscope.text import printable

_READERS = ("report", "diff", "sql", "export")
_COMMANDS = ("run", "tune", "race", *_READERS, "capture", "demo")
_WRONG_CALL = 2


def main() -> None:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_stepscope)
    # Only the chosen command is imported, so `run` starts without the readers.
    chosen = [name for name in _COMMANDS if sys.argv[1:2] == [name]]
    if chosen and chosen[0] in _READERS:  # They multiply no matrices, and numpy's idle threads would spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in chosen or _COMMANDS:
        module = import_module(f"stepscope.cli.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT", None))(getattr(module, name))
    try:
        app(prog_name="stepscope")
    except StepscopeError as error:
        print("stepscope:", *map(printable, str(error).splitlines()), file=sys.stderr)
        sys.exit(_WRONG_CALL)
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        gc.freeze()  # Spares Python a last walk over every table and module.


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"stepscope {__version__}")
        raise typer.Exit


def _stepscope(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Where a PyTorch training step goes, what to change, and how much that will save."""
