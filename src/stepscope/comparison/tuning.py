"""What `tune` found: the fields of `tune --json`."""

from typing import Literal

from msgspec import Struct

from stepscope.comparison.difference import Verdict

Numerics = Literal["identical", "rounding", "different"]


class EditRow(Struct):
    trial: str
    file: str | None
    line: int | None
    code: str


class TrialRow(Struct):
    name: str
    verdict: Verdict | Literal["failed", "skipped"]
    reason: str | None = None
    change: float | None = None
    change_low: float | None = None
    change_high: float | None = None
    numerics: Numerics | None = None
    peak_bytes: int | None = None
    setup_us: float | None = None  # What its first steps take beyond the original's.
    payback_steps: int | None = None
    pairs: int = 0
    code: str | None = None


class Tuning(Struct):
    stage: str
    step_us: float | None = None  # This and the peak are the original's.
    peak_bytes: int | None = None
    trials: list[TrialRow] = []
    together: TrialRow | None = None  # The winners, where there were several.
    best: list[str] = []
    change: float | None = None
    change_low: float | None = None
    change_high: float | None = None
    code: str | None = None
    edits: list[EditRow] = []
    warnings: list[str] = []
