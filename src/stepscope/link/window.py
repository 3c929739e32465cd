"""A trace with the columns that say where each span belongs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepscope.format.notes import Frame
from stepscope.format.window import WindowNotes
from stepscope.link.nesting import covering
from stepscope.link.roles import Role, Roles
from stepscope.read.trace import DEVICE_WORK, NONE, Indices, Kind, Mask, Times, Trace


class Layer(NamedTuple):
    model: str
    name: str  # "" for the model itself.
    type: str
    parent: int  # The nearest enclosing layer by name, or NONE.


class TracedStep(NamedTuple):
    number: int
    start: int
    end: int
    thread: int
    is_stub: bool  # Listed, but kept out of means.
    is_warmup: bool = False  # A stub because it is a program's first step, and far slower than the rest.


class Charges(NamedTuple):
    """Pieces of host and device time that do not overlap, with the layers whose times include each."""

    row: Indices
    ns: Times
    forward_scope: Indices  # Into `scopes`. A piece has both where `autograd.grad` runs inside a forward.
    backward_scope: Indices
    estimated_scope: Indices  # Those of its layers that it is only a share of a fused kernel for.
    scopes: list[frozenset[int]]  # Sets of indices into `Window.layers`.


class Part(NamedTuple):
    """An operation of the program's, with its share of a launch."""

    share: float
    layers: tuple[int, ...]  # The calls that it is in, outermost first.
    operator: str
    line: Frame | None


class Kernel(NamedTuple):
    """One launch of generated code, for one set of layers: a fused kernel, or an operator that Inductor calls whole."""

    name: str
    is_generated: bool
    is_backward: bool
    parts: list[Part]  # The largest first. Empty where nothing is known.


class GraphRun(NamedTuple):
    row: int
    ends_at: Frame | None  # The graph break that ends it.
    is_resumed: bool
    unseen: str | None  # Why it counts as one unit, where it holds layers.


class Compiled(NamedTuple):
    """What ran under `torch.compile`."""

    runs: list[GraphRun]
    kernels: list[Kernel]
    kernel: Indices  # For each row in a launch, or started by one: into `kernels`.
    call_rows: Indices  # With the next, the calls of layers inside graphs. They have no spans, so a row is the graph's.
    call_layers: Indices
    without_backward: frozenset[int]  # Layers whose backward ran unseen.


@dataclass(frozen=True)
class Window:
    """Each column has a row for each span of `trace`, and NONE where a span has no such thing.

    Device work takes its step, phase, layer and pass from its launch.
    """

    trace: Trace
    notes: WindowNotes | None  # None for a trace from elsewhere.
    stage: str | None  # Of all its steps; None where it has none.
    steps: list[TracedStep]
    layers: list[Layer]

    has: Roles  # `has(Role.FETCH)` is a mask of the spans with that role.
    parent: Indices  # The row of the enclosing span on the same host thread.
    self_ns: Times  # Of an operator: its length less that of the operators and annotations directly inside it.
    step: Indices  # Into `steps`.
    phase: NDArray[np.int8]  # Into `PHASES`.
    layer: Indices  # Into `layers`: the innermost owner.
    is_backward: Mask  # It counts toward its layer's backward time, as recomputation does.
    communicates: Mask  # It is a collective, or sharding's work around one, or is launched by either.
    is_operator: Mask  # An operator or autograd node, and none of our own marks.
    launch: Indices  # Of device work: the row of the runtime call that started it.
    operator: Indices  # Of a runtime call or device work: the row of the innermost operator around the call.

    # Stretches of the training thread that do not overlap, in order, and together cover every step.
    phase_start: Times
    phase_end: Times
    phase_of_stretch: NDArray[np.int8]
    step_of_stretch: Indices
    known_phases: tuple[int, ...]  # The time of a phase that the trace does not show counts as `other`.

    forward_calls: Indices  # The rows of the layers' calls, but for recomputation.
    charges: Charges
    compiled: Compiled | None

    @property
    def whole_steps(self) -> int:
        return sum(not step.is_stub for step in self.steps)

    def steps_at(self, times: Times) -> Indices:
        """An index into `steps` for each time, or NONE."""
        start, end = np.array([(step.start, step.end) for step in self.steps], dtype=np.int64).reshape(-1, 2).T
        return covering(start, end, times)

    def step_at(self, time: int) -> TracedStep | None:
        return next((step for step in self.steps if step.start <= time < step.end), None)

    def is_replayed(self, rows: Times) -> Mask:
        """Whether each of these pieces of device work was launched as a part of a CUDA graph."""
        launch = self.launch[rows]
        return np.asarray((launch != NONE) & self.has(Role.GRAPH_LAUNCH, rows=launch))

    @cached_property
    def work(self) -> Times:
        """The rows of the kernels, copies and memsets."""
        return np.flatnonzero(self.trace.of_kind(*DEVICE_WORK))

    @cached_property
    def in_whole_step(self) -> Mask:
        return np.array([not step.is_stub for step in self.steps] + [False], dtype=np.bool_).take(self.step)

    @cached_property
    def is_operator_call(self) -> Mask:
        """The operators, less each that is the only child of one of its own name: torch counts the two as one."""
        name, parent = self.trace.name, self.parent
        repeats = np.flatnonzero(self.is_operator & (parent != NONE) & (name == name.take(parent)))
        repeated = np.zeros(len(parent) + 1, dtype=np.bool_)
        repeated[parent[repeats]] = True
        outer, children = np.unique(
            parent[repeated.take(parent) & (self.trace.kind != Kind.PYTHON)], return_counts=True
        )
        is_call = self.is_operator.copy()
        is_call[repeats[children[np.searchsorted(outer, parent[repeats])] == 1]] = False
        return is_call
