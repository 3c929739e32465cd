"""torch's legacy profiler, for builds where Kineto is missing or broken. It sees the host alone."""

import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from stepscope.errors import UsageError
from stepscope.record.patches import torch_private
from stepscope.record.patches.hook_state import TraceSpan
from stepscope.record.tracing.backends.base import Backend

# Values of at::RecordScope.
_BACKWARD_FUNCTION, _USER_SCOPE = 1, 7
_NODE_PREFIX = "autograd::engine::evaluate_function: "

_Event = dict[str, Any]


class AutogradBackend(Backend):
    is_host_only = True

    @classmethod
    def check(cls) -> None:
        if not torch_private.has_legacy_profiler():
            raise UsageError(
                f"The autograd backend needs the legacy profiler, which torch {torch.__version__} lacks. "
                "Use the kineto backend."
            )

    def start(self) -> None:
        torch_private.start_legacy_profiler(shapes=self.settings.shapes, memory=self.settings.memory)

    def stop(self) -> None:
        self._threads = torch_private.stop_legacy_profiler()

    def span(self, label: str) -> TraceSpan:
        return torch_private.fast_span(label)

    def annotate(self, label: str) -> TraceSpan:
        return torch.autograd.profiler.record_function(label)

    def export(self, path: Path) -> None:
        # The legacy profiler's own export is slow, and lacks the sequence numbers that tie backward to layers.
        marks = {record.name(): record for records in self._threads for record in records if record.kind() == "mark"}
        first, last = marks["__start_profile"], marks["__stop_profile"]
        spans: list[_Event] = []
        allocations: list[_Event] = []
        for records in filter(None, self._threads):
            thread = records[0].thread_id()
            place = {"pid": os.getpid(), "tid": threading.get_native_id() if thread == first.thread_id() else thread}
            spans += _spans(records, first, last, place)
            allocations += _allocations(records, first, place)
        total = 0
        for allocation in sorted(allocations, key=lambda event: event["ts"]):
            allocation["args"]["Total Allocated"] = total = total + allocation["args"]["Bytes"]
        header = {"schemaVersion": 1, "baseTimeNanoseconds": int(first.start_us() * 1e3)}
        end = {"ph": "i", "s": "g", "name": "Record Window End", "pid": "", "tid": "", "ts": first.cpu_elapsed_us(last)}
        path.write_text(json.dumps(header | {"traceEvents": [*spans, *allocations, end]}))


def _spans(records: list[Any], first: Any, last: Any, place: _Event) -> Iterator[_Event]:
    """One thread's pushes and pops, paired. What is still open ends with the trace."""
    still_open: dict[int, _Event] = {}
    for record in records:
        kind = record.kind()
        if kind == "push":
            args = _arguments(record)
            if record.scope() == _BACKWARD_FUNCTION and still_open:
                # Kineto gives a node's numbers to the engine's span around it too.
                outer = next(reversed(still_open.values()))
                if outer["name"].startswith(_NODE_PREFIX):
                    outer["args"] |= {key: value for key, value in args.items() if key != "Input Dims"}
            category = "user_annotation" if record.scope() == _USER_SCOPE else "cpu_op"
            span = {"ph": "X", "cat": category, "name": record.name(), **place, "ts": first.cpu_elapsed_us(record)}
            still_open[record.handle()] = span | {"dur": 0, "args": args}
        elif kind == "pop" and record.handle() in still_open:
            yield _ended(still_open.pop(record.handle()), first.cpu_elapsed_us(record))
    for span in still_open.values():
        yield _ended(span, first.cpu_elapsed_us(last))


def _arguments(record: Any) -> _Event:
    args: _Event = {}
    if record.sequence_nr() >= 0:
        args |= {"Sequence number": record.sequence_nr(), "Fwd thread id": record.fwd_thread_id()}
    if shapes := record.shapes():
        args["Input Dims"] = shapes
    return args


def _ended(span: _Event, end_us: float) -> _Event:
    span["dur"] = round(end_us - span["ts"], 3)
    return span


def _allocations(records: list[Any], first: Any, place: _Event) -> Iterator[_Event]:
    for record in records:
        if record.kind() == "memory_alloc" and record.cpu_memory_usage():
            args = {"Device Type": 0, "Device Id": -1, "Bytes": record.cpu_memory_usage()}
            instant = {"ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]"}
            yield {**instant, **place, "ts": first.cpu_elapsed_us(record), "args": args}
