"""Turns ended steps into the step log's records."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stepscope.format.binary_log import parse, record_of
from stepscope.format.step_log import EPOCH_START, FIELDS, HEADER, OTHER, PHASES, RECORD, TRACED
from stepscope.record.marks import BATCHES, CHECKPOINT, COMPILE, COMPILES, DATA_CPU, GC, SAMPLES, TOKENS, Step
from stepscope.record.steps.kinds import Kinds
from stepscope.record.steps.loaders import LoaderIterator

_UNMEASURED = (math.nan,) * len(PHASES)


class EndedStep(NamedTuple):
    """A step as the log has it. A float that was not measured, and a phase that was not seen, is NaN."""

    stage: str
    number: int
    kind: int  # Into `KINDS`.
    traced: bool
    starts_epoch: bool
    start_ns: int  # Since 1970.
    duration_us: float  # On the host.
    host_phases_us: Sequence[float]
    device_phases_us: Sequence[float]
    samples: float
    tokens: float
    scalars: Mapping[str, Any] | None  # Those given to `step()`.

    @property
    def phases_us(self) -> Sequence[float]:
        """As the device felt them, where there is one."""
        return self.host_phases_us if all(map(math.isnan, self.device_phases_us)) else self.device_phases_us


class StepLog:
    def __init__(self, path: Path, stages: list[str]) -> None:
        self.stages = stages
        self._path = path
        self._kinds: dict[str, Kinds] = {}
        self._epoch_ns = time.time_ns() - time.perf_counter_ns()

    def counts(self) -> dict[str, int]:
        """Of the steps that an earlier process of this run logged, by stage."""
        columns, records, _ = parse(self._path.read_bytes() if self.size() else b"", self._path.name, FIELDS)
        return {self.stages[stage]: number + 1 for _, number, stage, *_ in record_of(columns).iter_unpack(records)}

    def encode(
        self, steps: Iterable[Step], memory: tuple[float, float], queued_share: float
    ) -> tuple[bytes, list[EndedStep]]:
        records, ended = [], []
        for step in steps:
            totals = totals_of(step)
            each = self._describe(step, totals)
            records.append(
                RECORD.pack(
                    each.start_ns,
                    each.number & 0xFFFFFFFF,
                    self.stages.index(each.stage),
                    each.kind,
                    TRACED * each.traced | EPOCH_START * each.starts_epoch,
                    min(int(totals[COMPILES]), 255),
                    each.samples,
                    *each.host_phases_us,
                    *each.device_phases_us,
                    totals[GC] / 1000,
                    totals[CHECKPOINT] / 1000,
                    totals[COMPILE] / 1000,
                    totals[DATA_CPU] / 1000,
                    *memory,
                    each.duration_us * queued_share,
                    each.tokens,
                    _bubble_us(step),
                )
            )
            ended.append(each)
        return b"".join(records), ended

    def size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def append(self, records: bytes) -> None:
        with self._path.open("ab", buffering=0) as file:
            if not file.tell():
                records = HEADER + records
            while records:
                records = records[file.write(records) :]

    def _describe(self, step: Step, totals: list[float]) -> EndedStep:
        if step.stage not in self._kinds:
            self._kinds[step.stage] = Kinds(step.stage)
            if step.stage not in self.stages:
                self.stages.append(step.stage)
        is_disturbed, starts_epoch, queue_depth, scalars = False, False, 0, None
        for mark in step.marks:
            if mark.follows_pause:
                for kinds in self._kinds.values():
                    kinds.note_pause()
            is_disturbed |= mark.follows_pause or (mark.is_disturbed and not step.is_traced)
            starts_epoch |= mark.kind == "epoch"
            if isinstance(mark.who, LoaderIterator):
                queue_depth = mark.who.queue_depth
            scalars = mark.scalars or scalars
        is_seen = [total > 0 or phase == OTHER for phase, total in enumerate(totals[: len(PHASES)])]
        return EndedStep(
            step.stage,
            step.number,
            self._kinds[step.stage].of(totals, is_disturbed, starts_epoch, queue_depth),
            step.is_traced,
            starts_epoch,
            step.marks[0].start_ns + self._epoch_ns,
            sum(totals[: len(PHASES)]) / 1000,
            [ns / 1000 if seen else math.nan for ns, seen in zip(totals, is_seen, strict=False)],
            [us if seen else math.nan for us, seen in zip(step.device_us or _UNMEASURED, is_seen, strict=True)],
            samples_in(step, totals),
            totals[TOKENS] or math.nan,
            scalars,
        )


def totals_of(step: Step) -> list[float]:
    return [*map(sum, zip(*[mark.totals for mark in step.marks], strict=True))]


def samples_in(step: Step, totals: list[float]) -> float:
    if given := [mark.samples for mark in step.marks if mark.samples is not None]:
        return given[-1]
    # A loader that fetches ahead puts a batch of the second step in the first.
    kinds = [mark.kind for mark in step.marks]
    return math.nan if "epoch" in kinds and totals[BATCHES] > kinds.count("call") > 0 else totals[SAMPLES] or math.nan


def _bubble_us(step: Step) -> float:
    if not (on_host := [mark.totals[OTHER] / 1000 for mark in step.marks if mark.is_schedule]):
        return math.nan
    return sum(on_host) if step.device_us is None else step.device_bubble_us
