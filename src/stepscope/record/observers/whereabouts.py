"""Keeps on disk where this rank is, so that a job that hangs or is killed still says who waited for whom."""

import re
import time
from contextlib import suppress

import torch

from stepscope.format.layout import FLIGHT_FILE, WHEREABOUTS_FILE, appearing_whole
from stepscope.format.notes import Frame
from stepscope.format.whereabouts import Whereabouts, hang_us
from stepscope.record.observers.observer import Observer, OpenStep, Run
from stepscope.record.output.run_folder import write_json
from stepscope.record.output.step_log import EndedStep
from stepscope.record.patches.distributed import flight_record
from stepscope.record.sampling.stacks import stack_of, stack_of_error
from stepscope.record.system.whose import OUR_FOLDER

_EVERY_S = 1.0
_FROM_A_COLLECTIVE = re.compile(r"(?i)gloo/|nccl (error|communicator)|connection (closed|reset) by")


class Lookout(Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._seen: Whereabouts | None = None
        self._usual_us: float | None = None
        self._due_s = 0.0
        self._dumped_at: list[Frame] | None = None  # The stack with which the flight recorder was last dumped.

    def step_ended(self, step: EndedStep) -> None:
        self._usual_us = min(step.duration_us, 2 * (self._usual_us or step.duration_us))
        if self._seen is not None and self._seen["error"] and step.start_ns > self._seen["seen_ns"]:
            self._seen = None  # The program caught it, and has gone on.

    def tick(self) -> None:
        before = self._seen
        if time.monotonic() < self._due_s or self.run.ending() or (before and before["error"]):
            return
        self._due_s = time.monotonic() + _EVERY_S
        seen = self._look(stack_of(self.run.thread), self.run.open_step())
        if self._seen is not before:  # An error came meanwhile.
            return
        if seen["still_us"] < hang_us(self._usual_us) / 2:
            self._forget_collectives()
        elif self._dumped_at is None or (before and before["stack"] == seen["stack"] != self._dumped_at):
            self._dump_collectives(seen)
        self._write(seen)

    def exception(self, error: BaseException, step: OpenStep | None) -> None:
        seen = self._look(stack_of_error(error), step)
        is_peers = isinstance(error, getattr(torch.distributed, "DistError", ())) or _FROM_A_COLLECTIVE.search(
            str(error)
        )
        seen["error"] = "peer" if is_peers else "own"
        if self._seen is not None and self._seen["stack"] == seen["stack"]:
            seen["still_us"] = self._seen["still_us"]
        self._write(seen)
        if self._dumped_at != seen["stack"]:
            self._dump_collectives(seen)

    def close(self) -> None:
        if (seen := self._seen) is not None:
            if not seen["error"]:
                seen["seen_ns"] = time.time_ns()
                self._write(seen)
            if self._dumped_at is None and self.run.ending() != "finished":
                self._dump_collectives(seen)

    def _look(self, stack: list[Frame], step: OpenStep | None) -> Whereabouts:
        return Whereabouts(
            seen_ns=time.time_ns(),
            stage=step.stage if step else None,
            step=step.number if step else None,
            phase=step.phase if step else None,
            stack=[frame for frame in stack if not frame.file.startswith(OUR_FOLDER)],
            still_us=self.run.still_ns() / 1e3,
            usual_us=self._usual_us,
            error=None,
        )

    def _write(self, seen: Whereabouts) -> None:
        self._seen = seen
        with suppress(OSError):  # The step log says so, where the disk fails.
            write_json(self.run.folder / WHEREABOUTS_FILE, seen)

    def _dump_collectives(self, seen: Whereabouts) -> None:
        self._dumped_at = seen["stack"]
        if (record := flight_record()) is not None:
            with suppress(OSError), appearing_whole(self.run.folder / FLIGHT_FILE) as draft:
                draft.write_bytes(record)

    def _forget_collectives(self) -> None:
        if self._dumped_at is not None:
            self._dumped_at = None
            with suppress(OSError):
                (self.run.folder / FLIGHT_FILE).unlink()
