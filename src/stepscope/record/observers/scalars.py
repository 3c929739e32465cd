"""Step times, and the scalars given to `step()`, as TensorBoard curves."""

import math
import os
import platform
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from stepscope.errors import UsageError
from stepscope.format.step_log import PHASES
from stepscope.record.marks import OnItsWay
from stepscope.record.observers.observer import Observer, Run
from stepscope.record.observers.speed import rates
from stepscope.record.output.step_log import EndedStep


def need_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise UsageError("Writing scalars needs TensorBoard, which is not installed. Run `pip install tensorboard`.")


class Scalars(Observer):
    """Writes each step whose number `every` divides, into `folder` or else the rank's own."""

    def __init__(self, run: Run, folder: str | None = None, every: int = 1) -> None:
        super().__init__(run)
        need_tensorboard()
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.tensorflow_stub.io import gfile
        from tensorboard.summary.writer.record_writer import RecordWriter

        # Not torch's SummaryWriter, whose thread would never end for a program that joins all threads.
        folder = folder or str(run.folder)
        gfile.makedirs(folder)
        name = f"events.out.tfevents.{time.time():.0f}.{platform.node()}.{os.getpid()}.{id(self)}"
        self._event, self._writer = Event, RecordWriter(gfile.GFile(f"{folder}/{name}", "wb"))
        self._write(wall_time=time.time(), file_version="brain.Event:2")
        self._every = every
        self._has_news = self._is_closed = False
        self._stage_of_tag: dict[str, str] = {}

    def step_ended(self, step: EndedStep) -> None:
        if step.number % self._every or self._is_closed:
            return
        figures = *_times(step), *rates(self.run, [step]).items(), *self._given(step)
        values = [{"tag": tag, "simple_value": value} for tag, value in figures]
        # One event for the whole step, as each costs a checksum in pure Python.
        self._write(wall_time=step.start_ns / 1e9, step=step.number, summary={"value": values})

    def tick(self) -> None:
        if self._has_news and not self._is_closed:
            self._has_news = False
            self._writer.flush()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._writer.close()

    def _write(self, **fields: Any) -> None:
        self._writer.write(self._event(**fields).SerializeToString())
        self._has_news = True

    def _given(self, step: EndedStep) -> Iterator[tuple[str, float]]:
        for key, value in (step.scalars or {}).items():
            tag = str(key)
            # Stages number their steps apart, so one curve cannot hold two of them.
            if self._stage_of_tag.setdefault(tag, step.stage) != step.stage:
                tag = f"{step.stage}/{tag}"
            try:
                if not isinstance(value, OnItsWay):
                    yield tag, float(value)
                elif not all(map(math.isnan, step.device_phases_us)):
                    yield tag, float(value.tensor)
            except (TypeError, ValueError, RuntimeError):
                self.run.warn(f"The scalar {key!r} is not a single number, so it is left out of TensorBoard.")


def _times(step: EndedStep) -> Iterator[tuple[str, float]]:
    measured = {phase: us for phase, us in zip(PHASES, step.phases_us, strict=True) if not math.isnan(us)}
    for name, us in {"step": sum(measured.values()), **measured}.items():
        yield f"stepscope/{step.stage}/{name}_ms", us / 1e3
