"""For tests of programs that take turns."""

import functools
import shlex
import sys
from pathlib import Path

import pytest

from stepscope.errors import UsageError
from stepscope.trials.entrant import Program
from stepscope.trials.shield.shield import Protection, shield

PROGRAMS = Path(__file__).parents[1] / "trials/programs.py"


@functools.cache
def why_no_shield():
    try:
        with shield(Protection()):
            return None
    except UsageError as error:
        return str(error)


needs_shield = pytest.mark.skipif(why_no_shield() is not None, reason=why_no_shield() or "")
PROTECTION = Protection(is_shielded=why_no_shield() is None)
FLAGS = [] if PROTECTION.is_shielded else ["--no-shield"]


def command(*words):
    return [sys.executable, str(PROGRAMS), *map(str, words)]


def quoted(*words):
    return shlex.join(command(*words))


def program(*words, **options):
    return Program(str(words[0]), command(*words), **options)


def line(mark):
    return next(n for n, text in enumerate(PROGRAMS.read_text().splitlines(), 1) if text.endswith(f"# {mark}"))
