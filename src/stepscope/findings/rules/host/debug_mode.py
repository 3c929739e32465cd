"""Switches that help to debug, left on."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.intervals import Intervals, joined
from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import Exhibit, Shown, in_phase, on_line_or_phase
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.spots import spots
from stepscope.findings.traced import Traced
from stepscope.format.notes import Frame
from stepscope.format.step_log import BACKWARD, FORWARD
from stepscope.link.roles import Role
from stepscope.read.trace import NONE

_PLAIN_CALL_NS = 3_000
_COLD_COPY = 1.7  # A copy takes longer after arithmetic has emptied the caches.
# Which quantile of the operators' own times is that of copying a stack: among views, or where there are none, of all.
_AMONG_VIEWS, _AMONG_ALL = 0.85, 0.3

ANOMALY_DETECTION = Cause(
    "debug-mode",
    "Anomaly detection is on",
    ("Autograd copies a stack and looks for NaN at every node.", "At {nodes:n node} a step, that takes {cost:time}."),
)
LAUNCH_BLOCKING = Cause(
    "debug-mode",
    "CUDA_LAUNCH_BLOCKING is set",
    ("The host's {cost:time} and the device's {busy:time} take turns, and never overlap.",),
)
EVALUATION_GRAPH = Cause(
    "debug-mode",
    "Evaluation records gradients",
    ("The model builds an autograd graph and keeps its activations, but no backward pass uses them.",),
)
STOP_DETECTING = Remedy(
    "Remove `torch.autograd.set_detect_anomaly(True)`, or the trainer's own switch.", assumptions.REMOVED
)
UNSET = Remedy("Unset CUDA_LAUNCH_BLOCKING.", assumptions.DROPPED_WAIT)
NO_GRAD = Remedy("Run evaluation inside `with torch.no_grad():`.", assumptions.NO_GRAPH)


def anomaly_detection(seen: Traced) -> Iterator[Finding]:
    has, stage = seen.has, seen.stage
    is_node = has(Role.NODE) & seen.window.in_whole_step
    checks = np.flatnonzero(has(Role.NAN_TEST, Role.ANY, Role.SCALAR_READ))
    checks = checks[np.append(is_node, False)[seen.window.parent[checks]]]
    nodes, tests = is_node.sum(), has(Role.NAN_TEST, rows=checks).sum()
    if nodes and stage.facts.get("anomaly_detection", 2 * tests > nodes):
        stretches, figures = joined(seen.inside(checks), _stack_copies(seen)), {"nodes": nodes / seen.steps}
        cost_us, frame = seen.untraced_us(stretches), Frame.from_site(stage.facts.get("anomaly_site"))
        exhibit = seen.named(Shown.OPERATORS, checks) if len(checks) else in_phase(BACKWARD)
        yield Finding(ANOMALY_DETECTION, STOP_DETECTING, exhibit, cost_us, figures, frame=frame, explains=stretches)


def untraced_anomaly_detection(stage: Stage) -> Iterator[Finding]:
    if stage.facts.get("anomaly_detection") and stage.phases_us[BACKWARD] and not stage.windows:
        frame = Frame.from_site(stage.facts.get("anomaly_site"))
        yield Finding(ANOMALY_DETECTION, STOP_DETECTING, on_line_or_phase(frame, BACKWARD), frame=frame)


def launch_blocking(stage: Stage) -> Iterator[Finding]:
    busy_us = stage.bound.device_busy_us
    if busy_us and stage.about.get("environment", {}).get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0"):
        yield Finding(
            LAUNCH_BLOCKING, UNSET, Exhibit(Shown.DEVICES), stage.idle_us, {"busy": busy_us}, avoidable_us=busy_us
        )


def gradients_in_evaluation(stage: Stage) -> Iterator[Finding]:
    if stage.name != "train" and stage.facts.get("records_gradients") and not stage.phases_us[BACKWARD]:
        calls = spots(stage.sampled(FORWARD), lambda stack: stack.outside_model[-1:])
        frame, cost_us = calls[0].frame if calls else None, stage.phases_us[FORWARD] or 0
        yield Finding(EVALUATION_GRAPH, NO_GRAD, on_line_or_phase(frame, FORWARD), cost_us, frame=frame)


def _stack_copies(seen: Traced) -> Intervals:
    """The start of each operator that makes a node. Views do no arithmetic, so they show what a copy costs."""
    trace, window = seen.trace, seen.window
    numbered = np.flatnonzero(window.is_operator & (trace.sequence != NONE) & (window.phase == FORWARD))[::-1]
    makers = numbered[np.unique(trace.sequence[numbered], return_index=True)[1]]  # The last with each number.
    own_ns = np.maximum(window.self_ns[makers] - _PLAIN_CALL_NS, 0)
    of_views = own_ns[seen.has(Role.VIEW, rows=makers)]
    copy_ns = np.quantile(of_views, _AMONG_VIEWS) if len(of_views) else np.quantile(np.append(own_ns, 0), _AMONG_ALL)
    return seen.between(trace.start[makers], trace.start[makers] + np.minimum(own_ns, int(_COLD_COPY * copy_ns)))
