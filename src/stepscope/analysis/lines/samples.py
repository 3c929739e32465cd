"""A rank's samples as shares of its clock. The clock's totals are the truth, and samples only share them out."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from stepscope.analysis.lines.parts import job_rows
from stepscope.analysis.recording import Recording
from stepscope.analysis.remembering import once_for_each
from stepscope.format.notes import Frame
from stepscope.format.samples import MAIN, PROFILER, STEPS, WARM_UP, Account, Tally
from stepscope.format.step_log import PHASES, WARMUP
from stepscope.link.stacks import Activity, Stack

Key = TypeVar("Key", bound=Hashable)
_Stratum = tuple[str, str | None, str | None, bool]  # Part, stage, phase, and whether of warm-up.
_NO_STACK = Stack(())


class Sampled(NamedTuple):
    """The time of one stack in one place of the job."""

    process: str
    part: str
    stage: str | None
    phase: str | None
    steps: range | None  # The slice of its stage's steps. None for warm-up.
    stack: Stack
    samples: int  # 0 for time that the clock has and no sample does.
    us: float
    cpu_us: float | None
    waiting: float = 0  # The share of its time in which the thread neither ran nor queued for a core.

    def scaled(self, factor: float) -> "Sampled":
        return self._replace(us=self.us * factor, cpu_us=self.cpu_us and self.cpu_us * factor)


class Samples:
    def __init__(self, rows: list[Sampled]) -> None:
        self.rows = rows
        # A line that runs several phases through a library, as `trainer.train()` does, is no answer.
        phases = grouped((row for row in rows if row.stack.library and row.phase), lambda row: row.stack.line)
        self.drivers = {line for line, own in phases.items() if len({row.phase for row in own}) > 1}

    def path(self, stack: Stack) -> tuple[Frame, ...]:
        """The user's frames, and under a line that is no answer, the library's."""
        return stack.own + stack.library if stack.line in self.drivers else stack.own

    def dearest(self, rows: Iterable[Sampled]) -> Frame | None:
        by_line = grouped((row for row in rows if row.stack.line), lambda row: self.path(row.stack)[-1][:2])
        return self.path(max(by_line.values(), key=total_us)[0].stack)[-1] if by_line else None


def grouped(rows: Iterable[Sampled], key: Callable[[Sampled], Key]) -> dict[Key, list[Sampled]]:
    groups: dict[Key, list[Sampled]] = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def total_us(rows: Iterable[Sampled]) -> float:
    return sum(row.us for row in rows)


def cpu_us(rows: Iterable[Sampled]) -> float | None:
    known = [row.cpu_us for row in rows if row.cpu_us is not None]
    return sum(known) if known else None


def main_callee(rows: Iterable[Sampled]) -> str | None:
    """The library function that took most of their time, unless more went to none."""
    by_callee = grouped(rows, lambda row: row.stack.callee)
    return max(by_callee, key=lambda callee: total_us(by_callee[callee]), default=None)


@once_for_each
def samples_of(recording: Recording) -> Samples:
    rows = [row for account in recording.accounts for row in _as_sampled(account)]
    shared = [row for row in rows if row.process != MAIN]
    strata = grouped((row for row in rows if row.process == MAIN), lambda row: (*row[1:4], row.steps is None))
    for stratum, clock_us in _clock(recording) if rows else ():
        part, stage, phase, is_warm_up = stratum
        sampled_us = total_us(own := strata.get(stratum, []))
        # Outside the steps, some time may have passed before the sampler began.
        scale = clock_us / sampled_us if sampled_us > (0 if part == STEPS else clock_us) else 1
        shared += [row.scaled(scale) for row in own]
        if (rest_us := clock_us - sampled_us * scale) > 1:
            shared.append(
                Sampled(MAIN, part, stage, phase, None if is_warm_up else range(0), _NO_STACK, 0, rest_us, None)
            )
    return Samples(shared)


def _clock(recording: Recording) -> Iterator[tuple[_Stratum, float]]:
    steps = recording.steps
    for row in job_rows(recording):
        if row.stage is not None:
            for is_warm_up in (False, True):
                own = steps.in_stage(row.stage) & ((steps.kind == WARMUP) == is_warm_up)
                for phase, us in zip(PHASES, np.nansum(steps.host_phases_us[own], axis=0).tolist(), strict=True):
                    yield (STEPS, row.stage, phase, is_warm_up), us
        elif row.total_us is not None and row.part != PROFILER:
            yield (row.part, None, None, False), row.total_us


def _as_sampled(account: Account) -> Iterator[Sampled]:
    """Each sample says whether its thread was ready to run. The thread's CPU clock says how much of that it ran."""
    stacks = [Stack(account["frames"][frame] for frame in stack) for stack in account["stacks"]]
    places: dict[object, list[Tally]] = defaultdict(list)
    for tally in account["tallies"]:
        places[tally.process, tally.part, tally.stage].append(tally)
    for tallies in places.values():
        ran = sum(each.cpu_us for each in tallies) / (sum(each.running_us for each in tallies) or 1)
        for each in tallies:
            stack, width = stacks[each.stack], account["slice_steps"].get(each.stage or "", 1)
            # A worker that is not making a batch is waiting to be asked for one.
            if each.process == MAIN or stack.activity is Activity.LOADING or stack.line:
                steps = None if each.first_step == WARM_UP else range(each.first_step, each.first_step + width)
                cpu = min(each.running_us * ran, each.wall_us) if account["knows_cpu"] else None
                waiting = 1 - each.running_us / each.wall_us if account["knows_cpu"] and each.wall_us else 0
                yield Sampled(*each[:4], steps, stack, each.samples, each.wall_us, cpu, waiting)
