"""What our wrappers on torch read. There is one torch in a process, so this alone is no recording's own."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from stepscope.format.notes import CompilationNote
from stepscope.record.marks import Kind

TraceSpan = AbstractContextManager[object]
LabelOf = Callable[[int], str | None]
Watcher = Callable[[tuple[Any, ...]], TraceSpan]


class Call(NamedTuple):
    """One of the loop's own calls."""

    kind: Kind
    who: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]


Around = Callable[[Call, Callable[[], Any]], Any]  # Makes the call, by the function that it is given.


class Listener(Protocol):
    """No method raises for a failure of ours."""

    def begins(self, kind: Kind, who: Any) -> Any:
        """Returns what `ends` or `raised` is to be given, or None to hear no more of this call."""

    def ends(self, token: Any, result: object) -> None: ...

    def raised(self, token: Any, error: BaseException) -> None: ...

    def span_begins(self, name: str | None, phase: int | None) -> Any: ...

    def span_ends(self, token: Any) -> None: ...

    def collection(self, is_start: bool, generation: int) -> None: ...

    def compiling(self, is_start: bool, is_new_frame: bool) -> None: ...

    def compiled(self, notes: list[CompilationNote]) -> None: ...

    def cannot_follow_compiler(self, error: Exception) -> None: ...

    def model_among(self, modules: list[Any]) -> Any:
        """Of the modules that a compiled function runs, the one that it counts as a call of. None for no model."""

    def fed(self, model: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """The arguments of a model's call that has just begun."""

    def joined_group(self) -> None:
        """The process has become a rank of a distributed job."""

    def other_profiler_starts(self) -> None: ...

    def made(self, thing: object) -> None:
        """A loader, an optimizer, or a switch of anomaly detection."""


class GraphMarks(Protocol):
    """A window's spans in compiled code."""

    def graph_runs(self, graph: Any, roots: list[Any], arguments: tuple[Any, ...]) -> TraceSpan: ...

    def mark_generated_code(self) -> None: ...


class Speed(Protocol):
    """What the program's loggers are given."""

    def figures(self) -> dict[str, float]: ...

    def give_up(self, error: Exception) -> None: ...


class HookState:
    """Every layer of a model reads it, so it is plain attributes."""

    def __init__(self) -> None:
        self.listener: Listener | None = None
        self.has_optimizer = False  # One has been made in this process.
        self.has_cuda_graphs = False
        self.has_replicas = False  # A model runs copies of itself on other threads, as under `DataParallel`.
        self.is_compiling = False  # The compiler's own calls of modules and of autograd are not training.
        self.in_model_call = False  # Or in a backward pass or a fetch, where no call of a model is the loop's own.
        self.skips_modules = True  # Calls of modules need nothing from us.
        self.worker_sampling: Any = None  # For the workers that a loader is starting.
        self.speed: Speed | None = None
        # For a program that takes turns with another. The second takes the recording and its ended step.
        self.around: Around | None = None
        self.after_step: Callable[[Any, Any], None] | None = None

        self.watches_layers = False
        self.label_of: LabelOf = _no_label  # By a module's id.
        self.open_span: Callable[[str], TraceSpan] = nullcontext
        self.watchers: dict[int, Watcher] = {}  # For layers whose arguments matter. They make their own spans.
        self.graph_marks: GraphMarks | None = None
        self._label_of: LabelOf = _no_label

    def listen(self, listener: Listener | None) -> None:
        self.listener, self.in_model_call, self.skips_modules = listener, False, listener is None

    def watch_layers(self, label_of: LabelOf | None) -> None:
        self.watches_layers = label_of is not None
        self.label_of = self._label_of = label_of or _no_label

    def set_compiling(self, is_compiling: bool) -> None:
        self.is_compiling = is_compiling
        self.label_of = _no_label if is_compiling else self._label_of


_no_label: LabelOf = dict[int, str]().get
hook_state = HookState()
