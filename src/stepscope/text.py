"""Numbers and names as people read them."""

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

NOT_MEASURED = "-"
_LISTED_RUNS = 6
# Control codes drive a terminal, and direction marks reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def duration(us: float | None) -> str:
    if us is None:
        return NOT_MEASURED
    for unit, length in (("h", 3600e6), ("min", 60e6), ("s", 1e6), ("ms", 1e3)):
        if abs(us) >= length * 0.9995:
            return f"{_three_digits(us / length)} {unit}"
    return f"{_three_digits(us)} µs"


def size(count: float | None) -> str:
    if count is None:
        return NOT_MEASURED
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= length * 0.9995:
            return f"{_three_digits(count / length)} {unit}"
    return f"{count:.0f} B"


def percent(fraction: float | None) -> str:
    return NOT_MEASURED if fraction is None else f"{fraction:.0%}"


def flops(count: float | None) -> str:
    return size(count).replace("B", "FLOP")


def how_many(count: float) -> str:
    """A mean or a share of a thing keeps its fraction while that matters, as in "0.5 cores"."""
    return f"{count:,.0f}" if count >= 9.95 else f"{count:.2g}"


def counted(count: float, noun: str, plural: str | None = None) -> str:
    number = how_many(count)
    return f"{number} {noun if number == '1' else plural or noun + 's'}"


def named_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-7, 12"."""
    ordered = sorted(ranks)
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {listed_ranks(ordered, _LISTED_RUNS)}"


def listed_ranks(ordered: Iterable[int], most_runs: int | None = None) -> str:
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:most_runs])
    more = sum(map(len, runs[most_runs or len(runs) :]))
    return listed + f" and {more:,} more" * bool(more)


def near(path: Path) -> Path:
    """From the working folder, where it lies under that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def printable(name: str) -> str:
    """A user's text on one line, with anything that a terminal would obey spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), name)


def _three_digits(value: float) -> str:
    if value == 0 or abs(value) >= 99.95:
        return f"{value:.0f}"
    return f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"
