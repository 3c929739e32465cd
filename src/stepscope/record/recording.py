"""All the state of one recording, and the background thread that writes it out."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from stepscope import machine
from stepscope.format.about import Ending, StageFacts
from stepscope.format.notes import Note
from stepscope.format.step_log import PHASES, WARMUP
from stepscope.record.marks import Mark, Step
from stepscope.record.models.registry import Models
from stepscope.record.observers.group import MakeObserver, Observers
from stepscope.record.observers.observer import OpenStep
from stepscope.record.output.rank_folder import RankFolder
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.install import install
from stepscope.record.process import Process
from stepscope.record.sampling.whole_job import WholeJob
from stepscope.record.settings import Settings
from stepscope.record.steps.clock import Clock
from stepscope.record.steps.facts import Facts
from stepscope.record.steps.history import History
from stepscope.record.steps.stages import Stages
from stepscope.record.system.signals import signals_held
from stepscope.record.system.sites import Sites
from stepscope.record.system.threads import Repeater
from stepscope.record.tracing.options import Tracing
from stepscope.record.tracing.schedule import Reason
from stepscope.record.tracing.windows import Windows

_TICK_S = 0.1
_TICKS_BETWEEN_WRITES = 5  # Whatever that thread does, it does with the GIL that training needs.
_TICKS_BETWEEN_LOOKS = 100
_PATIENCE_S = 5.0  # How long training waits for a disk that does not answer.
_MOST_UNLOGGED = 4096
# The samples are written whole, after a rest of so many times what that took, within these bounds.
_ACCOUNT_REST, _ACCOUNT_PERIOD_S = 500, (2, 60)


class Recording:
    """It is the `Run` that observers see, and the `Host` of its windows."""

    folder: Path
    run_folder: Path

    def __init__(
        self,
        settings: Settings,
        tracing: Tracing,
        files: RankFolder,
        process: Process[Any],
        clock: Clock,
        job: WholeJob,
    ) -> None:
        self.settings, self.tracing, self.files, self.clock = settings, tracing, files, clock
        self.warn, self.say, self.cannot_write = files.warn, files.say, files.cannot_write
        self.rank, self.world_size, self.thread = 0, 1, threading.get_ident()
        self.job, job.clock, job.warn = job, clock, files.warn
        self.has_started = self._has_stepped = False
        self.counts: dict[str, int] = {}
        self.opened: tuple[str, int] | None = None  # The open step's stage, and its start on a clock with no pauses.
        self.last_ended: Step | None = None
        self.sites, self.registry, self.facts = Sites(), Models(), Facts()
        self.history = History(self._step_ended, self.counts)
        self.stages = Stages(self.history)
        self.windows = Windows(self)
        self.observers = Observers(self.warn)
        self.tell = self.observers.tell
        self._process = process
        self._makers: list[MakeObserver] = []
        self._unlogged: deque[Step] = deque()
        self._thread_times: dict[str, tuple[int, int]] = {}
        self._native_thread = 0
        self._last_queued: tuple[int, int | None] = 0, None
        self._writing = threading.RLock()
        self._background = Repeater(self._tick, lambda: _TICK_S)
        self._ticks = 0
        self._account_due_s = 0.0

    def follow_this_thread(self) -> None:
        self.thread = self.job.thread = threading.get_ident()

    def start(self) -> bool:
        """Makes the folder, if that has not been done. Returns whether it can be written."""
        if not self.has_started:
            with signals_held(), self.clock.pause():
                self.has_started = True
                try:
                    self.folder = self.files.open(self.settings)
                except OSError as error:
                    self.cannot_write(error)
                else:
                    self._start_observers()
        return not self.files.is_broken

    def add_observer(self, make: MakeObserver) -> None:
        if self.files.log is None:
            self._makers.append(make)
        else:
            self.observers.add(make, self)

    def use(self, settings: Settings, tracing: Tracing) -> None:
        self.settings, self.tracing = settings, tracing
        if self.files.log is not None:
            self.observers.add_standard(self)

    def set_ending(self, ending: Ending | None) -> None:
        if ending is None:
            self.files.about.pop("ended", None)
        else:
            self.files.about["ended"] = ending

    def flush(self) -> None:
        """Closes the open window's file and writes all ended steps, so that a report can be made."""
        with signals_held(), self.clock.pause():
            if (device := self.clock.device) is not None:
                self._unlogged.extend(device.remaining())
                self._write_now()  # First, as the rest may wait for the device.
                if "ended" in self.files.about and self.windows.open is not None and not device.becomes_idle():
                    self.windows.abandon()
            self.windows.close_file()
            self._write_with_account()

    def wait_for_device(self) -> None:
        """Only a program that takes turns does this. Every ended step then has its times."""
        if (device := self.clock.device) is not None:
            device.events.drain()
            self._unlogged.extend(device.remaining())

    def rest(self) -> None:
        """Ends the job's account and our threads, as the process goes on to other work."""
        if self.job.is_stopped:
            return
        self.job.stop()
        self._background.stop(_PATIENCE_S)
        self._write_with_account()
        if self.files.log is not None:
            self.tell("tick")  # Observers flush at a tick, and none will follow.

    def wake(self) -> None:
        self.job.start()
        if self.files.log is not None:
            self._background.start()

    def close(self) -> None:
        self._background.stop()
        self.job.close()
        if self._writing.acquire(timeout=_PATIENCE_S):
            try:
                self._write_account()
                self.tell("close")
                self.files.log = None
            finally:
                self._writing.release()

    def last_words(self) -> None:
        """On the background thread, as a signal is about to end a process that is stuck outside Python."""
        self.set_ending("signal")
        self._write_now()
        self.tell("close")

    def still_ns(self) -> int:
        return self.clock.now() - self.clock.since_ns

    def ending(self) -> Ending | None:
        return self.files.about.get("ended")

    def stage_facts(self, stage: str) -> StageFacts:
        return self.facts.by_stage.get(stage, {})

    def device_names(self) -> tuple[str, ...]:
        return tuple(device["name"] for device in self.files.about.get("devices", []))

    def finished_steps(self) -> Iterable[tuple[str, list[Mark]]]:
        return self.stages.finished()

    def note(self, note: Note) -> None:
        self.files.note(note)

    def open_step(self) -> OpenStep | None:
        clock, opened = self.clock, self.opened
        if opened is None or clock.is_paused:
            return None
        stage, start_ns = opened
        return OpenStep(stage, self.counts.get(stage, 0), PHASES[clock.phase], start_ns + clock.paused_ns, self.thread)

    def ask_for_window(self, reason: Reason, stage: str | None = None, at_step: int | None = None) -> bool:
        return not self.files.is_broken and self.windows.ask(reason, stage, at_step or 0)

    def models(self) -> list[torch.nn.Module]:
        return self.registry.alive()

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return self.facts.optimizers()

    def layer_name(self, module: torch.nn.Module) -> tuple[str, str] | None:
        return self.registry.name_of(module)

    def _step_ended(self, step: Step) -> None:
        self.opened, self.last_ended, number, device = None, step, step.number, self.clock.device
        if number & (number - 1) == 0 or not self._has_stepped:
            self._has_stepped = True
            with self.clock.pause():
                self.facts.look_at(step)
                self.start()
                self.files.describe_again(self.settings, self.facts.untimed_device)
        self.windows.step_ended(step)
        if device is None:
            self._unlogged.append(step)
        else:
            self._unlogged.extend(device.measured(step))
        if len(self._unlogged) > _MOST_UNLOGGED:  # Steps come faster than the background thread logs them.
            with signals_held(), self.clock.pause():
                self._write_now()
            if self._unlogged:
                self._unlogged.clear()
                self.warn("The disk does not answer, so some steps are missing from the log.")
        if hook_state.after_step is not None:
            hook_state.after_step(self, step)

    def _start_observers(self) -> None:
        self.run_folder = self.folder.parent
        self.rank, self.world_size = self.files.about["rank"], self.files.about["world_size"]
        for unseen in install():
            self.warn(f"In torch {torch.__version__}, stepscope cannot see {unseen}.")
        self.observers.add_standard(self)
        for make in self._makers:
            self.observers.add(make, self)
        self._thread_times, self._native_thread = machine.thread_times_ns(), threading.get_native_id()
        self._queued_share()
        self._background.start()
        self._process.catch_signals()

    def _tick(self) -> None:
        self._ticks += 1
        with self._writing:
            if self._ticks % _TICKS_BETWEEN_WRITES == 0:
                with self.job.sampler.switching.relaxed():
                    self._write(look_around=self._ticks % _TICKS_BETWEEN_LOOKS == 0)
            if self.files.log is not None:
                self.tell("tick")
        if self._ticks % _TICKS_BETWEEN_WRITES == 0:
            self._process.termination.hasten(self.last_words)
        if self.windows.look_for_idling():
            self._process.ask_to_close_idle_window()

    def _write_with_account(self) -> None:
        self._account_due_s = 0
        self._write_now()

    def _write_now(self) -> None:
        if self._writing.acquire(timeout=_PATIENCE_S):
            try:
                self._write(look_around=True)
            finally:
                self._writing.release()

    def _write(self, look_around: bool) -> None:
        steps = [self._unlogged.popleft() for _ in range(len(self._unlogged))]
        if (log := self.files.log) is None:
            return
        try:
            records, ended = log.encode(steps, self._memory(), self._queued_share()) if steps else (b"", [])
            self.job.claim(
                (step, 1000 * each.duration_us, each.kind == WARMUP) for step, each in zip(steps, ended, strict=True)
            )
            if look_around:
                self._look_around()
            # Facts change only at a few steps, and a new stage begins with one of them.
            if look_around or any(step.number & (step.number - 1) == 0 for step in steps):
                self.files.write_about(self.facts.by_stage)  # First, as it names the stages that records refer to.
            if records:
                log.append(records)
            if "ended" in self.files.about:
                self.files.about["log_bytes"] = log.size()
                self.files.write_about({})
        except OSError as error:
            self.cannot_write(error)
        except Exception as error:
            self.files.give_up("The step log failed.", error)
        else:
            self.observers.tell_each("step_ended", [(step,) for step in ended])
            if self.counts and time.monotonic() >= self._account_due_s:
                self._write_account()

    def _write_account(self) -> None:
        if self.files.log is None:
            return
        began_s, cpu_s = time.monotonic(), time.thread_time()
        try:
            self.files.write_account(self.job.account("ended" in self.files.about, self.facts.sites()))
        except OSError as error:
            self.cannot_write(error)
        except Exception as error:
            self.warn("The samples could not be written. The rest goes on.", error)
        rest_s = _ACCOUNT_REST * (time.thread_time() - cpu_s)
        self._account_due_s = began_s + min(max(rest_s, _ACCOUNT_PERIOD_S[0]), _ACCOUNT_PERIOD_S[1])

    def _memory(self) -> tuple[float, float]:
        device = self.clock.device
        return machine.resident_bytes() or math.nan, (device and device.events.memory_bytes()) or math.nan

    def _queued_share(self) -> float:
        """Of the time since the last call, the share in which the training thread was queued for a core."""
        before_ns, was_queued_ns = self._last_queued
        self._last_queued = now_ns, queued_ns = time.monotonic_ns(), machine.queued_ns(os.getpid(), self._native_thread)
        if queued_ns is None or was_queued_ns is None or now_ns == before_ns:
            return math.nan
        return min((queued_ns - was_queued_ns) / (now_ns - before_ns), 1)

    def _look_around(self) -> None:
        times, first = machine.thread_times_ns(), self._thread_times
        running, queued = (sum(times[each][part] - first.get(each, (0, 0))[part] for each in times) for part in (0, 1))
        if running > 0:
            self.files.about["waiting_for_core"] = round(queued / (running + queued), 3)
