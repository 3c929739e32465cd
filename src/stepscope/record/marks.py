"""Marks, which are all that steps are found from. They tile the training thread's time, with no overlap."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple

from stepscope.format.step_log import PHASES
from stepscope.record.system.sites import NOWHERE

TRAIN, EVAL, PREFILL, DECODE = "train", "eval", "prefill", "decode"

Kind = Literal[
    "gap",  # The time between two other marks.
    # The calls that patches report.
    "epoch",  # `iter(loader)`
    "fetch",
    "call",  # Of a model, from outside any other.
    "gradient",  # `autograd.grad`
    "backward",
    "update",
    "save",
    "generate",
    "schedule",  # Of a pipeline. It becomes one call, and one backward pass if it had any.
    "loss",  # In such a schedule.
    # What the program or its framework says.
    "enter",  # A stage.
    "step",  # `prof.step()`
    "begin",
    "finish",
    "end",
]
LOADING, TRAINING = ("epoch", "fetch"), ("backward", "update")

# Places in a mark's totals, after the phases. Times are nanoseconds.
GC, CHECKPOINT, COMPILE, COMPILES, DATA_CPU, SAMPLES, BATCHES, TOKENS = range(len(PHASES), len(PHASES) + 8)
_NOTHING = [0.0] * (TOKENS + 1)


class Mark:
    """One call of the loop's, or the gap between two. Most fields keep their default, so a mark is cheap to make."""

    # What finding steps goes by.
    site = NOWHERE  # A gap has none, nor has a mark in a stage whose steps a framework tells.
    loop = NOWHERE.loop  # The innermost that it is in.
    who: Hashable = None  # The loader's iterator, the callee or the optimizer.
    model: Hashable = None
    has_grad_mode = False
    is_in_training_mode = True
    has_optimizer = False  # The process had made one.
    holds_graph = False  # It built an autograd graph, which is alive for all that we know.
    has_run_out = False
    has_raised = False

    # The detector's own notes.
    guess: str | None = None  # The stage that it was expected to turn out to be in.
    is_pending = False

    # What the log takes from it.
    start_ns = 0
    at_ns = 0  # Its start on a clock that stops in our pauses.
    is_sampled = False
    stretches: list[tuple[int, Any, Any]] | None = None  # On a GPU: each phase with the events at its two ends.
    is_schedule = False
    is_disturbed = False
    follows_pause = False
    detects_anomalies = False
    records_gradients: bool | None = None
    samples: float | None = None  # As the program gave them.
    scalars: Mapping[str, Any] | None = None

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.totals = _NOTHING.copy()


class OnItsWay(NamedTuple):
    """A tensor on the host, which holds its value once the device has finished the step."""

    tensor: Any


class Step:
    """The marks of one step, in order. Those of another stage that interrupted it are not among them."""

    number = 0
    is_traced = False
    device_us: list[float] | None = None
    device_bubble_us = 0.0

    def __init__(self, stage: str, marks: list[Mark]) -> None:
        self.stage = stage
        self.marks = marks
