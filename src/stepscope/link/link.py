"""Says where each span of a trace belongs."""

from contextlib import suppress
from dataclasses import replace
from typing import cast

import msgspec
import numpy as np

from stepscope.format.step_log import BACKWARD, OPTIMIZER, OTHER, PHASES
from stepscope.format.window import HEADER_KEY, WindowNotes
from stepscope.link.compiled.spans import compiled_spans
from stepscope.link.launches import calling_threads, launches, placing_rows
from stepscope.link.layer_names import named_layers
from stepscope.link.nesting import less_children, look_up, nearest, parents, rows_of
from stepscope.link.nodes import node_rows
from stepscope.link.owners import owners
from stepscope.link.phases import inferred_phases, marked_phases, stretches
from stepscope.link.roles import LOOP_MARKS, Role, Roles
from stepscope.link.steps import traced_steps
from stepscope.link.window import Window
from stepscope.read.trace import DEVICE_WORK, NONE, Indices, Kind, Mask, Times, Trace


def link(trace: Trace) -> Window:
    notes, has = _notes(trace), Roles(trace)
    trace = replace(trace, kind=np.where(has(Role.STEP), np.uint8(Kind.ANNOTATION), trace.kind))
    parent = parents(trace, calling_threads(trace, has))
    is_operator = (trace.kind == Kind.OPERATOR) & ~has(*LOOP_MARKS, Role.LABEL)
    is_node = node_rows(trace, has)
    work = rows_of(trace.of_kind(*DEVICE_WORK))
    launch = launches(trace, work)
    layers, layer_of_name = named_layers(trace, notes, parent)
    compiled = compiled_spans(trace, has, notes, parent, is_node, layers, layer_of_name)
    owned = owners(trace, has, parent, is_node, layers, layer_of_name, work, launch, compiled)

    steps = traced_steps(trace, has, notes, is_operator, owned.outer_nodes)
    if notes is None:
        spans = inferred_phases(trace, has, steps, is_operator, owned)
        stage = "train" if spans.keys() & {BACKWARD, OPTIMIZER} else "eval"
    else:
        spans, stage = marked_phases(trace, has), notes["stage"]
    cut = stretches(steps, spans)
    stretch = _stretch_of_rows(trace, cut.start, cut.end)
    stretch[work] = look_up(stretch, placing_rows(trace, work, launch))
    launch_of_row = np.full(len(trace), NONE, dtype=np.int32)
    launch_of_row[work] = launch
    return Window(
        trace=trace,
        notes=notes,
        stage=stage if steps else None,
        steps=steps,
        layers=layers,
        has=has,
        parent=parent,
        self_ns=_self_ns(trace, parent),
        step=look_up(cut.step, stretch),
        phase=np.append(cut.phase, np.int8(NONE)).take(stretch),
        layer=owned.layer,
        is_backward=owned.is_backward,
        communicates=owned.communicates,
        is_operator=is_operator,
        launch=launch_of_row,
        operator=_operators(trace, parent, is_operator, work, launch),
        phase_start=cut.start,
        phase_end=cut.end,
        phase_of_stretch=cut.phase,
        step_of_stretch=cut.step,
        known_phases=tuple(phase for phase in range(len(PHASES)) if phase in spans or phase == OTHER),
        forward_calls=owned.forward_calls,
        charges=owned.charges,
        compiled=compiled,
    )


def _notes(trace: Trace) -> WindowNotes | None:
    """None for a trace from elsewhere. Of one of ours with a damaged header, as much as is sound."""
    found = trace.header.get(HEADER_KEY)
    if not isinstance(found, dict):
        return None
    for notes in (found, {key: found.get(key) for key in WindowNotes.__required_keys__}):
        with suppress(msgspec.ValidationError):
            msgspec.convert(notes, WindowNotes)
            return cast(WindowNotes, notes)
    return None


def _stretch_of_rows(trace: Trace, start: Times, end: Times) -> Indices:
    """Rows are in order of start, so those of a stretch lie together."""
    edges = np.searchsorted(trace.start, np.column_stack([start, end]).ravel())
    values = np.full(len(edges) + 1, NONE, dtype=np.int32)
    values[1::2] = np.arange(len(start))
    return np.repeat(values, np.diff(edges, prepend=0, append=len(trace)))


def _self_ns(trace: Trace, parent: Indices) -> Times:
    counts = trace.of_kind(Kind.OPERATOR, Kind.ANNOTATION)
    children = rows_of(counts & (parent != NONE))
    outer = nearest(counts, parent).take(parent.take(children))
    return less_children(trace.duration, children[outer != NONE], outer[outer != NONE])


def _operators(trace: Trace, parent: Indices, is_operator: Mask, work: Indices, launch: Indices) -> Indices:
    operator = nearest(is_operator, parent)
    operator[trace.kind != Kind.RUNTIME] = NONE
    operator[work] = look_up(operator, launch)
    return operator
