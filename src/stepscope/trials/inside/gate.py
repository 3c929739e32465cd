"""Holds the training thread between two steps until it is the program's turn."""

import json
import math
import os
import resource
import socket
import sys
from contextlib import suppress
from typing import Any

import torch

from stepscope import machine
from stepscope.format.step_log import PHASES
from stepscope.record.marks import COMPILE, DATA_CPU, Step
from stepscope.record.output.step_log import samples_in, totals_of
from stepscope.record.recording import Recording
from stepscope.record.sampling.whole_job import WholeJob
from stepscope.record.steps.loaders import LoaderIterator
from stepscope.trials.inside.audition import Audition
from stepscope.trials.inside.survey import Surveyor
from stepscope.trials.messages import CHECKED_STEPS, Arrival, Briefing, Lap, Order

_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class Gate:
    def __init__(self, briefing: Briefing, surveyor: Surveyor | None, audition: Audition | None) -> None:
        self._briefing, self._surveyor, self._audition = briefing, surveyor, audition
        self._line: Any = None
        self._steps: list[Step] = []
        self._wanted = 1
        self._workers = self._backlog = 0

    def step_ended(self, recording: Recording, step: Step) -> None:
        if step.stage != self._briefing["stage"]:
            return
        self._steps.append(step)
        if self._audition is not None and step.number + 1 >= CHECKED_STEPS:
            self._audition.is_over = True
        if untimed := recording.facts.untimed_device:
            print(f"Steps on {untimed} cannot be timed, as the clock would only see their launches.", flush=True)
            os._exit(1)
        device = recording.clock.device
        if len(self._steps) >= self._wanted and not (device and device.events.is_capturing()):
            with recording.clock.pause():
                recording.wait_for_device()
                self._wait_for_turn(recording)

    def _wait_for_turn(self, recording: Recording) -> None:
        if self._line is None:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(None)
            connection.connect(self._briefing["socket"])
            self._line = connection.makefile("rwb")
        order = self._exchange(recording)
        while order.get("finishes"):
            recording.set_ending("stopped")
            recording.flush()
            order = self._exchange(recording)
        if order.get("samples") and WholeJob.is_held:
            WholeJob.is_held = False
            recording.job.start()
        if order.get("traces"):
            stage = self._briefing["stage"]
            recording.ask_for_window("capture", stage, recording.counts[stage] + 1)
        self._wanted = order["steps"]
        if "core" in order:
            _move_to_core(order["core"] + recording.rank)

    def _exchange(self, recording: Recording) -> Order:
        arrival, self._steps = self._arrival(recording), []
        self._line.write(json.dumps(arrival).encode() + b"\n")
        self._line.flush()
        if not (line := self._line.readline()):
            os._exit(1)  # A program's own ending would save its model.
        order: Order = json.loads(line)
        return order

    def _arrival(self, recording: Recording) -> Arrival:
        loaders = [mark.who for step in self._steps for mark in step.marks if isinstance(mark.who, LoaderIterator)]
        if not loaders:  # Another thread may be fetching.
            self._workers = recording.facts.most_workers()
        for loader in loaders:
            self._workers = max(self._workers, (loader.facts or {}).get("workers", 0))
            self._backlog = max(self._backlog, loader.queue_depth)
        device = recording.clock.device
        peak_bytes, free_bytes = device.events.peak_and_free_bytes() if device else (None, None)
        return Arrival(
            rank=recording.rank,
            world_size=recording.world_size,
            laps=[_lap(step) for step in self._steps],
            workers=self._workers,
            backlog=self._backlog,
            peak_host_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT,
            host_bytes=machine.resident_bytes() or 0,
            peak_device_bytes=peak_bytes,
            free_device_bytes=free_bytes,
            survey=self._surveyor.survey(recording.facts.of(self._briefing["stage"])) if self._surveyor else None,
            conduct=self._audition.conduct if self._audition else None,
        )


def _lap(step: Step) -> Lap:
    totals = totals_of(step)
    samples = samples_in(step, totals)
    return Lap(
        number=step.number,
        phases_us=step.device_us or [ns / 1000 for ns in totals[: len(PHASES)]],
        samples=None if math.isnan(samples) else samples,
        compiles=totals[COMPILE] > 0,
        data_cpu_us=totals[DATA_CPU] / 1000,
    )


def _move_to_core(number: int) -> None:
    """Cores differ, and a thread stays where it is. So both programs begin a turn on the same one, free to move."""
    if sys.platform == "linux" and torch.get_num_threads() == 1:
        with suppress(OSError):
            allowed = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [allowed[number % len(allowed)]])
            os.sched_setaffinity(0, allowed)
