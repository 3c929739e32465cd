"""The training thread's samples, from the start of the job to its end. It needs no torch, and may begin before that."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Protocol

from stepscope import machine
from stepscope.format.notes import Frame
from stepscope.format.samples import BETWEEN_STEPS, PROFILER, SHUTDOWN, STARTUP, Account
from stepscope.format.step_log import OTHER
from stepscope.format.window import StackSamples
from stepscope.record.marks import Mark, Step
from stepscope.record.sampling.ledger import Ledger
from stepscope.record.sampling.sampler import Sample, Sampler
from stepscope.record.sampling.source import Sources
from stepscope.record.sampling.stacks import StackTable
from stepscope.record.sampling.workers import Inbox, WorkerSampling

_MOST_IN_A_WINDOW = 20_000


class ClockFace(Protocol):
    mark: Mark
    phase: int
    is_paused: bool
    now: Callable[[], int]

    def unpaused_ns(self) -> int: ...


class _BeforeTheClock:
    def __init__(self) -> None:
        self.mark, self.phase, self.is_paused = Mark("gap"), OTHER, False
        self.now = time.perf_counter_ns

    def unpaused_ns(self) -> int:
        return time.perf_counter_ns()


class _Moment(NamedTuple):
    unpaused_ns: int
    since_1970_ns: int


def is_interactive() -> bool:
    """A prompt or a notebook lives far longer than any job in it."""
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


class WholeJob:
    """It is the `Keeper` of its sampler."""

    is_held: ClassVar[bool] = False  # No samples are wanted yet.
    _last_pid: ClassVar[int] = 0  # Only the first job of a process has that process's start-up.

    def __init__(self) -> None:
        self.stacks, self.thread, self.is_dense = StackTable(), threading.get_ident(), False
        self.clock: ClockFace = _BeforeTheClock()
        self.warn: Callable[[str, Exception], None] | None = None
        self.place: Callable[[], object] = partial(attrgetter("clock.mark", "clock.phase"), self)
        self.sampler = Sampler(self)
        self._ledger, self._sources = Ledger(), Sources()
        self._began_ns: int | None = None
        self._end: _Moment | None = None
        self._is_whole_process = self._has_failed = False
        self._inbox: Inbox | None = None
        self._in_window: list[tuple[int, int]] = []
        self._other_frames: set[Frame] = set()
        self._lock = threading.RLock()

    @property
    def is_stopped(self) -> bool:
        return self._end is not None

    def start(self) -> None:
        self._end = None
        if self._began_ns is None:
            age_ns = None if is_interactive() or WholeJob._last_pid == os.getpid() else machine.age_ns()
            self._began_ns, self._is_whole_process = self.clock.unpaused_ns() - (age_ns or 0), age_ns is not None
            WholeJob._last_pid = os.getpid()
        if not (self._has_failed or self.is_held):
            self.sampler.start()

    def stop(self) -> None:
        """Later time is not this job's, unless it starts again."""
        self.sampler.stop()
        self._end = self._now()

    def close(self) -> None:
        self.sampler.stop()
        with self._lock:
            self._take_workers_samples()
            if self._inbox is not None:
                self._inbox.close()
                self._inbox = None

    def for_workers(self, workers: int) -> WorkerSampling | None:
        if not hasattr(socket, "AF_UNIX") or not self.sampler.is_active:
            return None
        self._inbox = self._inbox or Inbox()
        return WorkerSampling(self._inbox.outbox, workers, time.monotonic_ns() - self.age_ns())

    def window_opens(self) -> None:
        self._in_window, self.is_dense = [], True

    def window_closes(self) -> StackSamples:
        """Each sample of the window, with its time."""
        self.is_dense, taken = False, self._in_window.copy()
        frames, stacks, own = list(self.stacks.frames), list(self.stacks.stacks), StackTable()
        numbers = {stack: own.number_of([frames[index] for index in stacks[stack]]) for _, stack in taken}
        return StackSamples(
            frames=list(own.frames),
            stacks=[list(stack) for stack in own.stacks],
            times_ns=[time_ns for time_ns, _ in taken],
            samples=[numbers[stack] for _, stack in taken],
        )

    def show_source_of(self, frames: Iterable[Frame]) -> None:
        self._other_frames.update(frames)

    def claim(self, steps: Iterable[tuple[Step, float, bool]]) -> None:
        """Takes ended steps, each with its length and whether it was warm-up."""
        with self._lock:
            for step in steps:
                self._ledger.claim(*step)

    def account(self, has_ended: bool, sites: Iterable[Frame]) -> Account:
        with self._lock:
            self._take_workers_samples()
            tallies, stacks = list(self._ledger.tallies(has_ended)), list(self.stacks.stacks)
            frames, end = list(self.stacks.frames), self._end or self._now()
            outside_ns = self._outside_ns(end.unpaused_ns, has_ended)
        return Account(
            pid=os.getpid(),
            began="process" if self._is_whole_process else "recording",
            ended_ns=end.since_1970_ns if has_ended else None,
            outside_us={part: max(ns, 0) / 1000 for part, ns in outside_ns.items()},
            knows_cpu=self.sampler.knows_cpu,
            slice_steps=self._ledger.slice_steps.copy(),
            frames=frames,
            stacks=[list(stack) for stack in stacks],
            tallies=tallies,
            source=self._sources.near([*frames, *sites, *self._other_frames.copy()]),
        )

    def age_ns(self) -> int:
        return self.clock.unpaused_ns() - (self._began_ns or 0)

    def is_paused(self) -> bool:
        return self.clock.is_paused

    def keep(self, place: Any, sample: Sample) -> None:
        with self._lock:
            self._ledger.add(place[0], place[1], sample.stack, sample.figures)
        if self.is_dense and sample.stack and len(self._in_window) < _MOST_IN_A_WINDOW:
            self._in_window.append((sample.time_ns, sample.stack))

    def look_around(self) -> None:
        with self._lock:
            self._take_workers_samples()
            self._ledger.settle()

    def sampling_failed(self, error: Exception) -> None:
        self._has_failed = True
        if self.warn is not None:
            self.warn("Sampling failed, so later time is on no line. The rest goes on.", error)

    def _take_workers_samples(self) -> None:
        for workers, stack, figures in self._inbox.received() if self._inbox else ():
            self._ledger.add_of_worker(workers, self.stacks.number_of(stack), figures)

    def _now(self) -> _Moment:
        return _Moment(self.clock.unpaused_ns(), time.time_ns())

    def _outside_ns(self, now_ns: int, has_ended: bool) -> dict[str, float]:
        ledger, began_ns = self._ledger, self._began_ns or 0
        paused_ns = self.clock.now() - self.clock.unpaused_ns()
        if ledger.first_step_ns is None:
            return {STARTUP: now_ns - began_ns, PROFILER: paused_ns}
        between_ns = ledger.last_step_end_ns - ledger.first_step_ns - ledger.steps_ns
        parts = {STARTUP: ledger.first_step_ns - began_ns, BETWEEN_STEPS: between_ns, PROFILER: paused_ns}
        return parts | ({SHUTDOWN: now_ns - ledger.last_step_end_ns} if has_ended else {})
