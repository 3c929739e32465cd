"""How the optional parts of recording plug in.

The recorder makes each observer as `Class(run)`, once the rank's folder exists. An observer that raises is
dropped, with one warning.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from stepscope.format.about import Ending, StageFacts
from stepscope.format.notes import Note
from stepscope.format.window import WindowNotes
from stepscope.record.output.step_log import EndedStep
from stepscope.record.settings import Settings
from stepscope.record.tracing.schedule import Reason

if TYPE_CHECKING:
    import torch


class OpenStep(NamedTuple):
    stage: str
    number: int
    phase: str
    start_ns: int  # By `time.perf_counter_ns`, moved later by any pause of ours.
    thread: int


class Run(Protocol):
    """What an observer may use, from any thread."""

    settings: Settings
    run_folder: Path  # Always local. For an `out` that is a URL, its name is the run's name there too.
    folder: Path  # This rank's.
    rank: int
    world_size: int
    thread: int  # That trains.

    def warn(self, text: str, error: BaseException | str | None = None) -> None:
        """Says a sentence once, on standard error and in the report. The error's own words go only to the former."""

    def say(self, text: str) -> None:
        """On standard error alone."""

    def note(self, note: Note) -> None:
        """Appends to the notes log at once."""

    def open_step(self) -> OpenStep | None:
        """None between steps, and during our own pauses."""

    def still_ns(self) -> int:
        """How long ago the loop last made a call that the step clock sees."""

    def ending(self) -> Ending | None: ...

    def stage_facts(self, stage: str) -> StageFacts: ...

    def device_names(self) -> tuple[str, ...]: ...

    def ask_for_window(self, reason: Reason, stage: str | None = None, at_step: int | None = None) -> bool:
        """Traces from the next step of `stage`, or of any stage, but not before `at_step`.

        False where this rank can trace no more.
        """

    def models(self) -> "list[torch.nn.Module]":
        """The outermost models that have been called and are still alive."""

    def optimizers(self) -> "list[torch.optim.Optimizer]":
        """Those that have made an update and are still alive."""

    def layer_name(self, module: "torch.nn.Module") -> tuple[str, str] | None:
        """Its model and its name in it."""


class Observer:
    """Every hook is optional. Those that are not overridden cost nothing."""

    def __init__(self, run: Run) -> None:
        self.run = run

    # On the background thread, or on the training thread when that flushes the log; never on both at once.

    def step_ended(self, step: EndedStep) -> None:
        """For each step in order, up to half a second after it ended."""

    def tick(self) -> None:
        """About ten times a second."""

    # On the training thread.

    def window_opened(self) -> None:
        """The tracer has started. This runs in our pause."""

    def window_closing(self, notes: WindowNotes) -> None:
        """The tracer has stopped, and `notes` may be added to. This runs in our pause."""

    def window_written(self, path: Path) -> None:
        """Not called for a window with no whole step."""

    def backward_starting(self, roots: Sequence[Any]) -> None:
        """Inside a window, an outermost backward pass is about to run from these. This runs in our pause."""

    def backward_ended(self) -> None:
        """That pass has ended. This runs in our pause."""

    def exception(self, error: BaseException, step: OpenStep | None) -> None:
        """Once for an error that leaves a model, a backward pass, an update or the run. It then goes on unchanged."""

    def close(self) -> None:
        """The run is over, and every other file of this rank is final. The uploader closes last."""
