"""What a window needs from a tracer."""

from abc import ABC, abstractmethod
from pathlib import Path

from stepscope.record.patches.hook_state import TraceSpan
from stepscope.record.settings import Settings
from stepscope.record.tracing.options import Tracing


class Backend(ABC):
    """One is made for each window. Its methods run on the training thread, but for `span`, which runs on any."""

    traces = writes_files = True
    is_host_only = False
    is_mid_run = False  # Training goes on after `stop`.
    shortfall: str | None = None  # A sentence on what this window cannot show.

    def __init__(self, settings: Settings, tracing: Tracing) -> None:
        self.settings = settings
        self.tracing = tracing

    @classmethod  # noqa: B027
    def check(cls) -> None:
        """Raises UsageError, before training starts, where this build of torch lacks the backend."""

    @classmethod  # noqa: B027
    def warm_up(cls) -> None:
        """Pays the costs of a first start, before step 0."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def abandon(self) -> None:
        """Stops without waiting for a device. A tracer that is left running crashes the process as it exits."""
        self.stop()

    @abstractmethod
    def span(self, label: str) -> TraceSpan:
        """A span for a mark, a phase or a layer. This is the hot path of a window."""

    def annotate(self, label: str) -> TraceSpan:
        """A span for a user's `span()`, which other tools should see as an annotation."""
        return self.span(label)

    def export(self, path: Path) -> None:  # noqa: B027
        """Writes what was traced as one plain JSON object in Kineto's form, with "ph" first in each event.

        Called once, after `stop`, where `writes_files`. The window adds our header, and compresses the file.
        """
