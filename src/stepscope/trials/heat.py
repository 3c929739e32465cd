"""One fresh pair of processes, which take turns of a few steps."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

from stepscope import machine
from stepscope.comparison.compare import FEWEST_STEPS
from stepscope.format.step_log import DATA
from stepscope.record.settings import Settings
from stepscope.trials.entrant import WAITING, Crashed, Dropout, Ended, Entrant, OutOfTime, Program
from stepscope.trials.messages import Lap, Order
from stepscope.trials.shield.shield import Shield

_WARM_UP_STEPS = 3
_LONGEST_DRAIN = 4  # In depths of a loader's queue.
_SHORTEST_TURN_US = 30_000
_SHORTEST_HEAT_S = 1.0
_ROOM = 1.2  # The second copy may need more than the first.

Turn = tuple[list[Lap], list[Lap]]  # The same steps of the base and of the new.


@dataclass
class Heat:
    turns: list[Turn] = field(default_factory=list)
    run_folders: list[Path] = field(default_factory=list)  # The base's and the new one's, where they were written.

    def laps(self, side: int) -> list[Lap]:
        return [lap for turn in self.turns for lap in turn[side]]


class NoRoom(Exception):
    """The two programs cannot run at once. Its text says why."""


@dataclass(frozen=True)
class Track:
    shield: Shield
    programs: tuple[Program, Program]
    deadline: float
    explains: bool  # Lines and layers are wanted too.

    def side_by_side(self, number: int) -> Heat:
        began, heat = time.monotonic(), Heat()
        with ThreadPoolExecutor(2) as threads, ExitStack() as stack:
            if number:
                pair = [stack.enter_context(Entrant(self.shield, program)) for program in self.programs]
                list(threads.map(self._warm_up, pair))
            else:
                pair = self._start_warily(stack)
            stack.callback(pair[0].dismiss)  # The two then end at once.
            # A start is dear, but more steps do not remove a process's own bias.
            until = time.monotonic() + max((time.monotonic() - began) / (1 + (number == 0)) / 3, _SHORTEST_HEAT_S)
            with suppress(Ended, OutOfTime):
                for lead, count in _turn_lengths(pair, number):
                    laps = {side: self._timed(pair[side], lead, count, number) for side in _order(number)}
                    heat.turns.append(_in_common(laps[0], laps[1]))
                    if time.monotonic() > until and (len(heat.laps(0)) >= FEWEST_STEPS or self._is_late()):
                        break
                self._explain(pair, traces=number == 0)
            heat.run_folders = [each.run_folder for each in pair]
            return self._if_long_enough(heat, pair)

    def one_at_a_time(self, number: int) -> Heat:
        laps: dict[int, list[Lap]] = {}
        entrants, count = dict[int, Entrant](), 0
        for side in _order(number):
            began = time.monotonic()
            with Entrant(self.shield, self.programs[side]) as entrant:
                self._warm_up(entrants.setdefault(side, entrant))
                wanted_us = 1e6 * max((time.monotonic() - began) / 2, _SHORTEST_HEAT_S)
                count = count or max(round(wanted_us / _step_us(entrant)), FEWEST_STEPS)
                first = len(entrant.laps) + entrant.lead
                with suppress(Ended):  # In short turns, as the last of a program that ends is lost.
                    while len(entrant.laps) < first + count:
                        lead, steps = next(_turn_lengths([entrant], len(entrant.laps)))
                        laps.setdefault(side, []).extend(self._timed(entrant, lead, steps, number))
                    self._explain([entrant], traces=number == 0)
        steady = [[lap for lap in laps.get(side, []) if not lap["compiles"]] for side in (0, 1)]
        pair = [entrants[0], entrants[1]]
        return self._if_long_enough(Heat([(steady[0], steady[1])], [each.run_folder for each in pair]), pair)

    def _start_warily(self, stack: ExitStack) -> list[Entrant]:
        """The second starts only once the first has shown that there is room."""
        self._warm_up(base := stack.enter_context(Entrant(self.shield, self.programs[0])))
        if (reason := _lack_of_room(base)) is not None:
            raise NoRoom(reason)
        try:
            self._warm_up(new := stack.enter_context(Entrant(self.shield, self.programs[1])))
        except Crashed as crash:
            raise NoRoom(f"side by side, one {crash}") from None
        return [base, new]

    def _warm_up(self, entrant: Entrant) -> None:
        """Goes on until the batches that workers made during start-up are used up, or plainly never will be."""
        entrant.take_turn(Order(), self.deadline)
        entrant.take_turn(Order(steps=_WARM_UP_STEPS), self.deadline)
        backlog = max(each["backlog"] for each in entrant.arrivals)
        for _ in range(_LONGEST_DRAIN if backlog else 0):
            laps = entrant.take_turn(Order(steps=backlog), self.deadline)
            if any(lap["phases_us"][DATA] > WAITING * sum(lap["phases_us"]) for lap in laps[entrant.lead :]):
                break

    def _timed(self, entrant: Entrant, lead: int, count: int, core: int) -> list[Lap]:
        return entrant.take_turn(Order(steps=lead + count, core=core, samples=self.explains), self.deadline)[lead:]

    def _explain(self, entrants: Sequence[Entrant], traces: bool) -> None:
        """Windows take turns too. They come last, as a tracer can leave a process slower."""
        if self.explains:
            with suppress(Dropout):
                for step in range(Settings.steps + 3 if traces else 0):
                    for entrant in entrants:
                        entrant.take_turn(Order(steps=1, traces=step == 0), self.deadline)
                for entrant in entrants:
                    entrant.take_turn(Order(finishes=True), self.deadline)

    def _is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def _if_long_enough(self, heat: Heat, pair: Sequence[Entrant]) -> Heat:
        if min(len(heat.laps(side)) for side in (0, 1)) >= FEWEST_STEPS:
            return heat
        if compiling := next((each for each in pair if each.laps[-1]["compiles"]), None):
            raise Ended("compiles in nearly every step, so it has no steady ones to time", compiling.program)
        short = min(pair, key=lambda each: len(each.laps))
        kind = OutOfTime if self._is_late() else Ended
        raise kind(f"took too few {short.program.stage} steps to time", short.program)


def _turn_lengths(entrants: Sequence[Entrant], seed: int) -> Iterator[tuple[int, int]]:
    """Gives the steps that lead in, which are not timed, and those that are.

    What a worker was waiting for arrives even while it is stopped, so each has up to a batch in hand, and a device's
    queue and the caches are empty. Workers deliver in rounds, so whole rounds are timed. Lengths vary, or a stop that
    comes every few steps might never be timed.
    """
    workers, lengths = [max(each.workers, 1) for each in entrants], random.Random(seed)
    lead = max(each.lead for each in entrants)
    group = min(math.lcm(*workers), 4 * max(workers))
    fewest = math.ceil(_SHORTEST_TURN_US / (group * min(map(_step_us, entrants))))
    while True:
        yield lead, group * lengths.randint(fewest, 2 * fewest + 1)


def _step_us(entrant: Entrant) -> float:
    return max(median(sum(lap["phases_us"]) for lap in entrant.laps[2:]), 1)


def _order(number: int) -> tuple[int, int]:
    return (1, 0) if number % 2 else (0, 1)


def _in_common(base: list[Lap], new: list[Lap]) -> Turn:
    steady = [pair for pair in zip(base, new, strict=False) if not any(lap["compiles"] for lap in pair)]
    return [lap for lap, _ in steady], [lap for _, lap in steady]


def _lack_of_room(first: Entrant) -> str | None:
    needed, limit = _ROOM * first.host_bytes(), machine.memory_limit_bytes() or math.inf
    if needed > psutil.virtual_memory().available or needed + needed / _ROOM > limit:
        return "two copies do not fit in the host's memory"
    if any(_ROOM * (each["peak_device_bytes"] or 0) > (each["free_device_bytes"] or 0) for each in first.arrivals):
        return "two copies do not fit in the GPU's memory"
    return None
