"""What a program or a framework can tell the recorder of its stages and steps."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec

import torch

from stepscope.record.listener import Listener
from stepscope.record.marker import Marker
from stepscope.record.marks import Kind, Mark, OnItsWay
from stepscope.record.patches import torch_private
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.recording import Recording
from stepscope.record.steps.detector import StepDetector
from stepscope.record.steps.told import ToldSteps
from stepscope.record.tracing.windows import Length

_MOST_STAGES = 250  # The log has one byte for a stage.
_Arguments = ParamSpec("_Arguments")


def _while_recording(
    method: Callable[Concatenate["Directions", _Arguments], None],
) -> Callable[Concatenate["Directions", _Arguments], None]:
    @functools.wraps(method)
    def guarded(self: "Directions", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        if not torch_private.is_tracing_code() and hook_state.listener is self._listener:
            try:
                self._marker.locate(sys._getframe(1))
                method(self, *args, **kwargs)
            except Exception as error:
                self._fail(error)

    torch_private.hide_from_dynamo(guarded, with_callees=True)
    return guarded


class Directions(ABC):
    """Each does nothing while the recorder is not attached."""

    _recording: Recording
    _marker: Marker
    _listener: Listener

    @abstractmethod
    def _fail(self, error: Exception) -> None: ...

    @_while_recording
    def end_loop(self) -> None:
        """A caller that joined is done with its steps, and may now want to read them."""
        if self._recording.stages.is_outermost:
            self._marker.leave(everything=True)
        self._recording.history.manual.clear()
        self._recording.flush()

    def restart_schedules(self) -> None:
        """Each stage's schedule starts afresh with its next step, while step numbers run on."""
        self._recording.windows.restart_schedules()

    @_while_recording
    def enter_stage(self, name: str | None, *, length: Length = None, driven: bool = False) -> None:
        """Stages nest. A step that is interrupted goes on after `leave_stage`. With no name, there are no steps.

        `length` is how many steps the stage will have until its schedule restarts, or a function that says so at
        its first step. In a `driven` stage, only `begin_step`, `finish_step` and `end_step` say what a step is.
        """
        history = self._recording.history
        if name is not None:
            if name not in history.counts and len(history.counts) >= _MOST_STAGES:
                name = "other stages"
                self.warn(f"A run can name {_MOST_STAGES} stages. Later ones are all called {name!r}.")
            self._recording.windows.lengths[name] = length
        is_told = driven or name is None
        self._marker.enter(lambda mark: ToldSteps(history, name) if is_told else StepDetector(history, mark, name))

    @_while_recording
    def leave_stage(self) -> None:
        """A finished step ends where it finished. One that is not finished is dropped."""
        self._marker.leave()
        self._marker.stop_if_traced()

    @_while_recording
    def begin_step(self) -> None:
        """Work on a batch begins. It does nothing where a fetch has begun the step, or between micro-batches."""
        self._say("begin")

    @_while_recording
    def finish_step(self, samples: float | None = None) -> None:
        """The step's work is done. It lasts until the next fetch or `begin_step`, so logging is inside it."""
        self._recording.clock.mark.samples = samples
        self._say("finish")

    @_while_recording
    def end_step(self) -> None:
        """A finished step ends now, as at the end of an epoch."""
        self._say("end")

    @_while_recording
    def step(self, scalars: Mapping[str, Any] | None = None, samples: float | None = None) -> None:
        """`prof.step()`: ends a step by hand, and begins the next."""
        latest = self._recording.clock.mark
        latest.samples = samples
        if scalars:
            latest.scalars = {key: _kept(value) for key, value in scalars.items()}
        self._say("step")

    @_while_recording
    def flush(self) -> None:
        """Closes the open window's file and writes all ended steps, so that a report can be made."""
        self._recording.flush()

    def warn(self, text: str, error: BaseException | None = None) -> None:
        """Says a sentence once, on standard error and in the report."""
        self._recording.warn(text, error)

    def _say(self, kind: Kind) -> None:
        mark = Mark(kind)
        mark.has_grad_mode = torch.is_grad_enabled()
        self._marker.end(self._marker.begin(mark, self._recording.clock.phase), mark)


def _kept(value: Any) -> Any:
    """The loop may change a tensor in place before it is read. The thread that reads it must touch no GPU."""
    if not isinstance(value, torch.Tensor):
        return value
    if not value.is_cuda or value.numel() != 1:
        return value.detach().to("meta") if value.is_cuda else value.detach().clone()
    return None if torch.cuda.is_current_stream_capturing() else OnItsWay(value.detach().to("cpu", non_blocking=True))
