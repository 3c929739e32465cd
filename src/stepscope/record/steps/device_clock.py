"""Times phases as a GPU felt them, with events that are read only once the device has passed them."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

import torch

from stepscope.format.step_log import OTHER, PHASES
from stepscope.record.marks import Mark, Step
from stepscope.record.patches.cuda import allocator_bytes

PAUSED = -1  # In place of a phase.
_MOST_STRETCHES = 4096  # In one step.
_MOST_WAITING = 256  # Steps that the device has yet to finish.
_LAST_WAIT_S, _LONGEST_DRAIN_S = 2.0, 8.0


class Events(Protocol):
    def record(self) -> Any:
        """A new event, with `query()` and `elapsed_time(later)` as CUDA's have."""

    def is_capturing(self) -> bool: ...

    def memory_bytes(self) -> int | None: ...

    def peak_and_free_bytes(self) -> tuple[int | None, int]: ...

    def drain(self) -> None:
        """Waits for all that the device has queued."""


class CudaEvents:
    """Made only for a device that holds a model's output, which therefore has its context."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def record(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def memory_bytes(self) -> int | None:
        return allocator_bytes("memory_allocated", self._device)

    def peak_and_free_bytes(self) -> tuple[int | None, int]:
        return allocator_bytes("max_memory_reserved", self._device), torch.cuda.mem_get_info(self._device)[0]

    def drain(self) -> None:
        torch.cuda.synchronize(self._device)


def events_of(device: torch.device) -> Events | None:
    return CudaEvents(device) if device.type == "cuda" else None


class DeviceClock:
    """It runs on the training thread alone: a query from another would spoil a graph that this one is capturing."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self._last: Any = None
        self._stretches = 0  # Since a step last ended.
        self._waiting: deque[Step] = deque()
        self._behind_ms = 0.0  # How far the last event that was read lies before the latest one so far.

    def stretch_ends(self, mark: Mark, phase: int, following: Mark | None) -> None:
        start = self._last
        self._stretches += 1
        self._record()
        if start is None or self._last is None:
            mark.stretches = None
        elif mark.stretches is not None:
            mark.stretches.append((phase, start, self._last))
        if following is not None:
            following.stretches = []

    def pause_ends(self, mark: Mark) -> None:
        start = self._last
        self._record()
        if start is not None and self._last is not None and mark.stretches is not None:
            mark.stretches.append((PAUSED, start, self._last))

    def _record(self) -> None:
        try:
            can_record = self._stretches <= _MOST_STRETCHES and not self.events.is_capturing()
            self._last = self.events.record() if can_record else None
        except RuntimeError:  # The device has failed, and that is for the program to find.
            self._last = None

    def measured(self, ended: Step) -> Iterator[Step]:
        """Takes a step that ended on the host, and gives those that have now ended on the device, in order."""
        self._waiting.append(ended)
        self._stretches = 0
        if self.events.is_capturing():
            return
        while self._waiting and (self._read(self._waiting[0]) or len(self._waiting) > _MOST_WAITING):
            yield self._waiting.popleft()

    def remaining(self) -> Iterator[Step]:
        """A device that hangs or has failed costs its last steps their device times, and nothing more."""
        deadline = time.monotonic() + _LAST_WAIT_S
        while self._waiting:
            try:
                while (
                    not self.events.is_capturing() and not self._read(self._waiting[0]) and time.monotonic() < deadline
                ):
                    time.sleep(0.001)
            except RuntimeError:
                deadline = 0
            yield self._waiting.popleft()

    def becomes_idle(self) -> bool:
        """It may be waiting in a collective for a rank that is gone."""
        deadline = time.monotonic() + _LONGEST_DRAIN_S
        self._record()
        with suppress(RuntimeError):
            while self._last is not None and time.monotonic() < deadline:
                if self._last.query():
                    return True
                time.sleep(0.001)
        return self._last is None

    def _read(self, step: Step) -> bool:
        """False while the device is still in the step."""
        if any(mark.stretches is None and mark.start_ns for mark in step.marks):
            return True
        stretches = [(mark, *stretch) for mark in step.marks for stretch in mark.stretches or ()]
        # The last event is most often the one still to come, but the loop may use several streams.
        if not all(end.query() and start.query() for *_, start, end in reversed(stretches)):
            return False
        step.device_us = [0.0] * len(PHASES)
        for mark, phase, start, end in stretches:
            # An event on an idle side stream passes before those ahead of it. The way back from it is no new time.
            ms = start.elapsed_time(end) - self._behind_ms
            self._behind_ms = max(-ms, 0)
            if phase != PAUSED and ms > 0:
                step.device_us[phase] += 1000 * ms
                step.device_bubble_us += 1000 * ms * (mark.is_schedule and phase == OTHER)
        return True
