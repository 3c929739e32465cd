"""What makes a Kineto trace one of our windows: the labels of its spans, and a key in its header.

Kineto spoils quotes, tabs and non-ASCII text in a label. So a label holds a number, then a safe
spelling of the name for those who open the file in Perfetto, and the header holds the real name.
"""

import re
from typing import Literal, NamedTuple, TypedDict

from stepscope.format.compiled import CompiledNotes
from stepscope.format.memory import MemorySightings
from stepscope.format.notes import Frame

HEADER_KEY = "stepscope"

STEP_PREFIX = "ProfilerStep#"  # Then the step's number in its stage.
PHASE_PREFIX = "phase:"  # Then a phase. Such spans may nest, and the innermost counts. In none, it is `other`.
LAYER_PREFIX = "layer#"  # Then an index into `layers`. One span for each call.
SPAN_PREFIX = "span#"  # Then an index into `spans`.
GRAPH_PREFIX = "graph#"  # Then an index into `graph_uses`. One span for each run of a compiled graph's forward.
CODE_PREFIX = "code#"  # Then an index into `code_uses`. One span for each run of generated code, in either pass.
LAUNCH_PREFIX = "launch#"  # Then an index into the launches of the code around it.
WAIT_LABEL = "c10d::wait"  # For a collective, a send or a receive.
PAUSE_LABEL = "stepscope:pause"  # Our own work inside a step.
# Only format 1 has these two.
PARTIAL_LABEL = "stepscope:partial"  # What began as a step, and is no whole one of this window.
GRADIENT_PREFIX = "gradient#"  # Then an index into `layers`. A marker inside the AccumulateGrad node of a parameter.


def label(prefix: str, index: int, name: str) -> str:
    return f"{prefix}{index} {re.sub(r'[^A-Za-z0-9_.:#-]', '_', name)}"


class _LayerName(TypedDict):
    model: str
    name: str  # "" for the model itself.
    type: str


class LayerNote(_LayerName, total=False):
    compiled: bool
    # Of an embedding with a dense gradient.
    dense_rows: int
    dense_width: int
    lookups: float  # Indices for each step.


class StackSamples(TypedDict):
    """Samples of the training thread's stack."""

    frames: list[Frame]
    stacks: list[list[int]]  # Indices into `frames`, outermost first.
    times_ns: list[int]  # Since 1970, like the trace's own times.
    samples: list[int]  # For each time, an index into `stacks`.


class GraphDepths(TypedDict):
    """The autograd nodes of one backward pass. A node's depth is the longest chain of work that led up to it."""

    sequences: list[int]
    depths: list[int]


class UnusedGradients(TypedDict):
    """Autograd nodes, by sequence number, whose work no update used."""

    elements: int  # Of the parameters that get a gradient, and that no optimizer holds.
    held_elements: int  # Of the others.
    unheld: list[int]  # They lead only to the former.
    shared: list[int]  # They lead to both.
    discarded: list[int]  # They lead only to gradients that were cleared before their optimizer's update.
    until: int  # Later nodes were not looked at.


class LineChanges(TypedDict):
    """Each time that the training thread went on to another line of the user's, in the window's first step."""

    frames: list[Frame]
    lines: list[int]  # Into `frames`, or -1 where lines were not followed.
    times_ns: list[int]  # Since 1970, like the trace's own times.
    sequences: list[int]  # The number that the next autograd node would get.


class RepeatedResult(NamedTuple):
    """A line, or a call on it, that gave the same values in two steps running."""

    line: Frame
    duration_us: float


class _Window(TypedDict):
    rank: int
    stage: str
    steps: list[int]  # The whole steps in this file.
    reason: Literal["schedule", "slowdown", "capture"]
    layers: list[LayerNote]
    spans: list[str]


class WindowNotes(_Window, total=False):
    stack_samples: StackSamples
    memory: MemorySightings
    graph: GraphDepths
    unused_gradients: UnusedGradients
    line_changes: LineChanges
    repeated_results: list[RepeatedResult]
    compiled: CompiledNotes
    host_only: bool  # The tracer was not asked for a device's work.
