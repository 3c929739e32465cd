"""Tries each change that a program's profile suggests, and then the winners together."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from stepscope.comparison.compare import verdict_of
from stepscope.comparison.paired import settles_a_gain
from stepscope.comparison.tuning import EditRow, TrialRow, Tuning
from stepscope.format.notes import Frame
from stepscope.trials.auditions import Audition, audition
from stepscope.trials.changes import TRIALS
from stepscope.trials.changes.trial import SMALLEST_GAIN, NotWorthTrying, Plan
from stepscope.trials.entrant import Dropout, OutOfTime, Program
from stepscope.trials.explanation import apart, mean_phases_us
from stepscope.trials.heat import Track
from stepscope.trials.numerics import judged
from stepscope.trials.race import Race
from stepscope.trials.shield.shield import Shield

_HANG_FACTOR, _SHORTEST_HANG_S = 5, 30  # Against the original's first steps.
_SLOW_SHARES = 3  # Of the time, for a trial that is slow to start.
_NO_TIME = "Too little time was left. Raise --seconds, or choose it with --only."
_NOT_REACHED = "Tuning ended before this was timed."


class Tuner:
    """It holds what is known so far, so `result` answers after an interrupt too."""

    _original: Audition
    _reseeded: Audition

    def __init__(
        self, shield: Shield, program: Program, names: Sequence[str], deadline: float, tell: Callable[[str], None]
    ) -> None:
        self._shield, self._program, self._deadline, self._tell = shield, program, deadline, tell
        self._rows = {name: TrialRow(name, "skipped", _NOT_REACHED) for name in names}
        self._plans: dict[str, Plan] = {}
        self._tuning = Tuning(program.stage)

    def run(self) -> None:
        """Raises Dropout where the original itself does not run."""
        self._tell("Profiling the original")
        self._original = audition(self._shield, self._program, self._deadline)
        self._tuning.step_us, self._tuning.peak_bytes = self._original.profile.step_us, self._original.peak_bytes
        for name, row in self._rows.items():
            try:
                self._plans[name] = TRIALS[name].plan(self._original.profile)
            except NotWorthTrying as reason:
                row.reason = str(reason)
        if self._plans:
            self._reseeded = audition(self._shield, self._program, self._deadline, seed=1)
        shares = [_SLOW_SHARES if TRIALS[name].is_slow_to_start else 1 for name in self._plans]
        for index, name in enumerate(self._plans):
            # One share is kept for the winners together, and what a trial leaves goes to those after it.
            kept = bool(self._winners()) or index + 1 < len(shares)
            self._try([name], self._rows[name], shares[index] / (sum(shares[index:]) + kept))
        if len(winners := self._winners()) > 1:
            self._tuning.together = TrialRow(" + ".join(winners), "skipped", _NOT_REACHED)
            self._try(winners, self._tuning.together, 1)

    def result(self) -> Tuning:
        tuning, together = self._tuning, self._tuning.together
        tuning.trials = list(self._rows.values())
        rows = [*(self._rows[name] for name in self._winners()), *([together] if together and _wins(together) else [])]
        if (best := min(rows, key=lambda row: row.change or 0, default=None)) is not None:
            tuning.best = best.name.split(" + ")
            tuning.change, tuning.change_low, tuning.change_high = best.change, best.change_low, best.change_high
            tuning.code, tuning.edits = best.code, self._edits(tuning.best)
        return tuning

    def _winners(self) -> list[str]:
        return [name for name, row in self._rows.items() if _wins(row)]

    def _try(self, names: list[str], row: TrialRow, share: float) -> None:
        now, trials = time.monotonic(), [TRIALS[name] for name in names]
        row.code = "\n".join(map(_as_text, self._edits(names)))
        usual_s = self._reseeded.took_s
        if self._deadline - now < 3 * usual_s:
            row.reason = _NO_TIME
            return
        # Its audition and one pair may overrun its share, as a trial that is cut short tells nothing.
        until = min(now + max(share * (self._deadline - now), 5 * usual_s), self._deadline)
        hangs_at = now + max(_HANG_FACTOR * usual_s, _SHORTEST_HANG_S)
        changed = replace(self._program, label="The trial", changes={name: self._plans[name].options for name in names})
        try:
            self._tell(f"Checking {row.name}")
            is_slow = any(trial.is_slow_to_start for trial in trials)
            heard = audition(self._shield, changed, self._deadline if is_slow else min(hangs_at, self._deadline))
            row.numerics, reason = judged(
                heard.conduct,
                self._original.conduct,
                self._reseeded.conduct,
                max(trial.rounding for trial in trials),
                any(trial.touches_data for trial in trials),
            )
            row.peak_bytes, row.setup_us = heard.peak_bytes, max(heard.setup_us - self._reseeded.setup_us, 0)
            self._tell(f"Racing {row.name}")
            until = min(max(until, time.monotonic() + 4 * usual_s), self._deadline)
            race = Race(Track(self._shield, (self._program, changed), until, explains=False))
            is_clear = partial(settles_a_gain, limit=SMALLEST_GAIN)
            race.run(is_clear if reason is None else lambda _: True, partial(self._note, row, reason))
        except Dropout as dropout:
            if isinstance(dropout, OutOfTime) and (row.peak_bytes is not None or time.monotonic() > self._deadline):
                row.reason = _NO_TIME
                return
            row.verdict, row.reason = "failed", dropout.sentence
            row.reason += " It hangs, or is far slower." * isinstance(dropout, OutOfTime)
            row.change = row.change_low = row.change_high = row.payback_steps = None

    def _note(self, row: TrialRow, reason: str | None, race: Race) -> None:
        interval, step_us = race.interval, sum(mean_phases_us(race, 0))
        row.verdict, row.reason, row.pairs = verdict_of(interval, SMALLEST_GAIN), reason, len(race.heats)
        row.change, row.change_low, row.change_high = interval
        is_faster = row.verdict == "faster"
        row.payback_steps = math.ceil((row.setup_us or 0) / (-interval.change * step_us)) if is_faster else None
        if (warning := apart(race)) and warning not in self._tuning.warnings:
            self._tuning.warnings.append(warning)
        self._tell(f"Racing {row.name}: {interval.change:+.0%} so far")

    def _edits(self, names: Sequence[str]) -> list[EditRow]:
        edits = ((name, Frame.from_site(edit.site), edit.code) for name in names for edit in self._plans[name].edits)
        return [EditRow(name, at.file if at else None, at.line if at else None, code) for name, at, code in edits]


def _wins(row: TrialRow) -> bool:
    is_right = row.numerics in ("identical", "rounding")
    return row.verdict == "faster" and (row.change or 0) <= -SMALLEST_GAIN and is_right


def _as_text(edit: EditRow) -> str:
    return f"{edit.file}:{edit.line}: {edit.code}" if edit.file else edit.code
