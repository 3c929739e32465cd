"""Follows the user's lines one by one, in a window's first step. That ties autograd nodes and launches to lines."""

import sys
from time import time_ns
from types import CodeType, FrameType
from typing import Any

from stepscope.format.window import LineChanges, RepeatedResult
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.torch_private import hidden_from_dynamo, nodes_made
from stepscope.record.patches.trace_hook import TraceHook
from stepscope.record.sampling.results import DEAR_NS, Results
from stepscope.record.sampling.stacks import describe, frames_from
from stepscope.record.system.signals import is_from_handler
from stepscope.record.system.whose import is_outside_torch, is_users

# Following slows pure Python several times. So past these it gives up for the rest of a phase, and then for good.
_MOST_LINES, _MOST_CALLS, _MOST_LINES_IN_ALL = 20_000, 50_000, 100_000


@hidden_from_dynamo
class LineTracer:
    def __init__(self, hook: TraceHook) -> None:
        self._hook = hook
        self._changes: list[tuple[CodeType | None, int, int, int]] = []  # As in `LineChanges`.
        self._results = Results()
        self._began_ns: dict[int, int] = {}  # By the id of a frame.
        self._own_files: dict[str, bool] = {}
        has_users = any(is_users(frame.f_code.co_filename) for frame in frames_from(sys._getframe()))
        self._is_own = is_users if has_users else is_outside_torch
        self._on_event_hook = self._on_event  # Bound once, to be known again.
        self._lines_left = self._calls_left = self._steps = 0
        self._is_on = self._is_attached = self._is_over = False

    def resume(self) -> None:
        if self._is_on or self._is_over:
            return
        self.suspend()
        if len(self._changes) >= _MOST_LINES_IN_ALL or not self._hook.add(self._on_call):
            self._finish()
            return
        # The lines of callers are noted too, for an instant, to show that they lead to this part of the step.
        for frame in filter(self._owns, reversed(frames_from(sys._getframe()))):
            frame.f_trace = frame.f_trace or self._on_event_hook
            self._note(frame)
        self._lines_left, self._calls_left = _MOST_LINES, _MOST_CALLS
        self._is_on = self._is_attached = True

    def suspend(self) -> None:
        """Until `resume`, all is taken to be on the present line. Never call it from a trace function."""
        self._is_on = False
        if self._is_attached:
            self._is_attached = False
            self._hook.remove(self._on_call)
            for frame in frames_from(sys._getframe()):
                if frame.f_trace is self._on_event_hook:
                    frame.f_trace, frame.f_trace_lines = None, True
                    self._results.drop_copied_variables(frame)

    def step_ended(self) -> None:
        """A second step is followed only to see whether dear work gives the same result again."""
        self._steps += 1
        if not self._results.next_step() or self._steps > 1:
            self._finish()

    def stop(self) -> tuple[LineChanges, list[RepeatedResult]]:
        self._finish()
        places = {(id(code), line): code for code, line, *_ in self._changes if code is not None}
        numbers = {place: number for number, place in enumerate(places)}
        changes = LineChanges(
            frames=[describe(code, line) for (_, line), code in places.items()],
            lines=[numbers.get((id(code), line), -1) for code, line, *_ in self._changes],
            times_ns=[change[2] for change in self._changes],
            sequences=[change[3] for change in self._changes],
        )
        return changes, self._results.repeated()

    def _finish(self) -> None:
        self.suspend()
        if self._changes and not self._is_over:
            self._note(None)
        self._is_over = True

    def _owns(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        if file not in self._own_files:
            self._own_files[file] = self._is_own(file)
        return self._own_files[file]

    def _own_frame(self, frame: FrameType | None) -> FrameType | None:
        while frame is not None and not self._owns(frame):
            frame = frame.f_back
        return frame

    def _note(self, own: FrameType | None) -> None:
        self._changes.append((own.f_code if own else None, own.f_lineno if own else 0, time_ns(), nodes_made()))

    def _on_call(self, frame: FrameType, _: str, __: object) -> Any:
        code = frame.f_code
        is_layer = code.co_name == "forward"
        if (self._own_files.get(code.co_filename) is False and not is_layer) or hook_state.is_compiling:
            return None
        if not self._is_on or not (self._owns(frame) or is_layer):
            return None
        frame.f_trace_lines = self._owns(frame)
        self._began_ns[id(frame)], self._calls_left = time_ns(), self._calls_left - 1
        return self._on_event_hook

    def _on_event(self, frame: FrameType, event: str, result: object) -> None:
        """To return None leaves it in place."""
        try:
            if self._is_on and event == "line":
                self._next_line(frame)
            elif self._is_on and event == "return":
                self._returned(frame, result)
        except Exception as error:
            if is_from_handler(error):
                raise
            self._give_up()

    def _next_line(self, frame: FrameType) -> None:
        if self._lines_left <= 0:
            frame.f_trace_lines = False
            return
        self._lines_left -= 1
        code, line, began_ns, nodes = self._changes[-1] if self._changes else (None, 0, 0, 0)
        self._note(frame if self._lines_left else None)
        if (
            (duration_ns := self._changes[-1][2] - began_ns) > DEAR_NS
            and code is frame.f_code
            and nodes == nodes_made()
        ):
            self._results.add_line(frame, line, duration_ns)

    def _returned(self, frame: FrameType, result: object) -> None:
        now_ns = time_ns()
        duration_ns = now_ns - self._began_ns.pop(id(frame), now_ns)
        if duration_ns > DEAR_NS and (caller := self._own_frame(frame.f_back)):
            self._results.add(describe(caller.f_code, caller.f_lineno), duration_ns, result)
        if frame.f_trace_lines and self._lines_left > 0:
            self._note(self._own_frame(frame.f_back))
        if self._calls_left <= 0:
            self._give_up()

    def _give_up(self) -> None:
        self._note(None)
        self._is_on = False
        self._hook.remove(self._on_call)
