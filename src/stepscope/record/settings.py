"""The options of `stepscope run` and `profile()`, each defined once."""

import difflib
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from stepscope.errors import UsageError
from stepscope.format.layout import DEFAULT_OUT
from stepscope.record.system import launcher

BACKENDS = ("kineto", "autograd", "nvtx", "itt")
_SCHEDULE = {"skip", "steps", "every", "stop"}  # These make sense only together.
_RANK_RANGE = re.compile(r"\s*(\d{1,7})\s*(?:-\s*(\d{1,7})\s*)?")


@dataclass(frozen=True)
class Settings:
    """Checked when made. `Settings.of` also takes paths, lists of ranks and misspelled keywords."""

    out: str = DEFAULT_OUT  # A folder or an fsspec URL.
    name: str | None = None
    skip: int = 5
    steps: int = 5
    every: int | None = None
    stop: bool = False
    memory: bool = False
    shapes: bool = False
    stacks: bool = False
    tensorboard: bool = False
    log_speed: bool = False  # Through the program's own logger.
    backend: str = "kineto"
    ranks: str | None = None  # Those that trace windows, such as "0,8-11". All keep the step clock.
    auto_trace: bool = True  # Trace a window when steps become slower and stay so.
    peak_flops: float | None = None

    def __post_init__(self) -> None:
        for key in ("stop", "memory", "shapes", "stacks", "tensorboard", "log_speed", "auto_trace"):
            self._need(key, isinstance(getattr(self, key), bool), "true or false")
        for key in ("skip", "steps"):
            self._need(key, _is_count(getattr(self, key)), "a whole number, 0 or more")
        least = max(self.steps, 1)
        is_period = self.every is None or (_is_count(self.every) and self.every >= least)
        self._need("every", is_period, f"a whole number, {least} or more, so that windows do not overlap")
        self._need("steps", self.steps > 0 or not self.stop, "1 or more for `stop`, which waits for a window")
        self._need("out", isinstance(self.out, str) and self.out != "" and "\0" not in self.out, "a folder or a URL")
        self._need("name", self.name is None or _is_folder_name(self.name), "a folder's name, with no slash")
        self._need("backend", self.backend in BACKENDS, f"one of {', '.join(BACKENDS)}")
        self._need("ranks", self.ranks is None or bool(_rank_ranges(self.ranks)), "a list of ranks, such as 0,8-11")
        rate = self.peak_flops
        is_rate = rate is None or (isinstance(rate, int | float) and 0 < rate < math.inf)
        self._need("peak_flops", is_rate, "a positive number, such as 312e12")

    @classmethod
    def of(cls, **options: Any) -> "Settings":
        known = [field.name for field in fields(cls)]
        for key in options.keys() - known:
            near = difflib.get_close_matches(key, known, n=1)
            advice = f"Did you mean {near[0]!r}?" if near else f"The options are {', '.join(known)}."
            raise UsageError(f"There is no option {key!r}. {advice}")
        options = as_meant(options)
        if isinstance(options.get("out"), os.PathLike):
            options["out"] = os.fspath(options["out"])
        ranks = options.get("ranks")
        if ranks is not None and not isinstance(ranks, str):
            options["ranks"] = ",".join(map(str, ranks)) if isinstance(ranks, Iterable) else str(ranks)
        return cls(**options)

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def is_remote(self) -> bool:
        return "://" in self.out

    @property
    def local_out(self) -> Path:
        return Path(os.path.expanduser(DEFAULT_OUT if self.is_remote else self.out)).absolute()

    def named(self) -> "Settings":
        """The settings with the run's name decided, so that copies in other processes write the same run."""
        return self if self.name else replace(self, name=launcher.run_name())

    def joined_by(self, own: "Settings") -> "Settings":
        """A program's own settings count where these, of the run that it joins, were left at their defaults."""
        given = {field.name for field in fields(self) if getattr(self, field.name) != field.default}
        kept = given | {"out", "name"} | (_SCHEDULE if given & _SCHEDULE else set())
        return replace(own, **{name: getattr(self, name) for name in kept})

    def traces_rank(self, rank: int) -> bool:
        return self.ranks is None or any(rank in ranks for ranks in _rank_ranges(self.ranks))

    def _need(self, key: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise UsageError(f"`{key}` must be {wanted}, not {getattr(self, key)!r}.")


def as_meant(options: Mapping[str, Any]) -> dict[str, Any]:
    """Reads options as configuration files spell them: `null` asks for the default, and 10.0 is 10."""
    given = {key: value for key, value in options.items() if value is not None}
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value for key, value in given.items()
    }


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def _is_folder_name(name: object) -> bool:
    return isinstance(name, str) and name not in ("", ".", "..") and not re.search(r"[/\\\0]", name)


def _rank_ranges(text: object) -> list[range]:
    """Empty where the text is no list of ranks."""
    found = [_RANK_RANGE.fullmatch(part) for part in str(text).split(",")]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in found if part]
    return ranges if len(ranges) == len(found) and all(ranges) else []
