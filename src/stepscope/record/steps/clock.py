"""The step clock: gives every moment of the training thread to one mark, and in it to one phase."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns, thread_time_ns
from typing import Protocol

from stepscope.format.step_log import DATA, OTHER
from stepscope.record.marks import DATA_CPU, Mark
from stepscope.record.steps.device_clock import DeviceClock


class Spans(Protocol):
    """Shows the clock's marks, phases and pauses in a window."""

    def follow(self, mark: Mark, phase: int | None) -> None:
        """A phase of None is a pause."""


class Clock:
    def __init__(self, now: Callable[[], int] = perf_counter_ns, cpu_now: Callable[[], int] = thread_time_ns) -> None:
        self.now, self._cpu_now = now, cpu_now
        self.mark = Mark("gap")
        self.phase = OTHER
        self.is_paused = False
        self.paused_ns = 0
        self.device: DeviceClock | None = None
        self.spans: Spans | None = None
        self.since_ns = self.mark.start_ns = self.mark.at_ns = now()
        self._cpu_since = 0

    def switch(self, phase: int, following: Mark | None = None) -> int:
        """Goes on in a phase, and in another mark if one is given. Returns the phase that ends."""
        now, ended, mark = self.now(), self.phase, self.mark
        mark.totals[ended] += now - self.since_ns
        if ended == DATA or phase == DATA:
            cpu = self._cpu_now()
            mark.totals[DATA_CPU] += cpu - self._cpu_since if ended == DATA else 0
            self._cpu_since = cpu
        if following is not None:
            self.mark, following.start_ns, following.at_ns = following, now, now - self.paused_ns
        self.phase, self.since_ns = phase, now
        if self.device is not None:
            self.device.stretch_ends(mark, ended, following)
        if self.spans is not None:
            self.spans.follow(self.mark, phase)
        return ended

    def unpaused_ns(self) -> int:
        """The time on a clock that stops in our pauses."""
        return (self.since_ns if self.is_paused else self.now()) - self.paused_ns

    def go_on_in(self, mark: Mark) -> None:
        """The time since the last switch turns out to be another mark's."""
        mark.start_ns, mark.stretches, self.mark = self.since_ns, None if self.device is None else [], mark
        mark.at_ns = self.since_ns - self.paused_ns

    def restart_mark(self) -> None:
        """In a pause at the very start of a mark: it begins when the pause ends."""
        self.mark.totals[:] = [0.0] * len(self.mark.totals)
        self.mark.start_ns = 0
        if self.mark.stretches:
            self.mark.stretches = []

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Our own work, which is in no figure."""
        if self.is_paused:
            yield
            return
        self.switch(self.phase)
        if self.spans is not None:
            self.spans.follow(self.mark, None)
        self.is_paused = True
        try:
            yield
        finally:
            if self.spans is not None:
                self.spans.follow(self.mark, self.phase)
            if self.device is not None:
                self.device.pause_ends(self.mark)
            now, self._cpu_since = self.now(), self._cpu_now()
            self.paused_ns += now - self.since_ns
            self.since_ns, self.mark.start_ns = now, self.mark.start_ns or now
            self.is_paused = False
