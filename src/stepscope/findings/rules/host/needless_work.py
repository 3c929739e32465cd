"""Work whose result nobody uses, or that was done before."""

from collections.abc import Iterator

import numpy as np

from stepscope.analysis.intervals import Intervals, intersection, joined, length_within, union
from stepscope.findings import assumptions
from stepscope.findings.evidence import Stage
from stepscope.findings.exhibit import Shown, on_line, on_line_or_phase
from stepscope.findings.finding import Cause, Finding, Remedy
from stepscope.findings.rules.host.input_bound import makes_batches
from stepscope.findings.traced import Traced
from stepscope.format.notes import Frame
from stepscope.format.step_log import BACKWARD, DATA, FORWARD, OTHER, PHASES
from stepscope.link.roles import ARITHMETIC, Role
from stepscope.read.trace import NONE

_LOOP_REPEATS = 16  # Of one line's indexing, in a step.
_FOR_WEIGHTS = 0.5  # Of a product's backward. The other half is for its input.
_MOSTLY_PADDING, _WORTH_TRIMMING = 0.5, 0.7  # Lengths, as shares of the width.

UNUSED_GRADIENTS = Cause(
    "unused-gradients",
    "Gradients are computed for parameters that no optimizer holds",
    ("{elements:n parameter} get a gradient, which takes {cost:time} a step. Optimizers hold only {held:,} others.",),
    is_on_device=True,
)
DISCARDED_GRADIENTS = Cause(
    "unused-gradients",
    "Gradients are computed, and cleared before any update",
    ("Backward goes on into a model whose optimizer does not step, for {cost:time} of a step.",),
    is_on_device=True,
)
SAME_EACH_STEP = Cause(
    "repeated-work",
    "The same result is computed in every step",
    ("This line takes {cost:time}, and gave the same values in two steps running.",),
)
SAME_EACH_EPOCH = Cause(
    "repeated-work",
    "Frozen layers work on the same samples in every epoch",
    ("They take {cost:time} a step, learn nothing and draw no random number, and the run has {epochs:n epoch}.",),
    is_on_device=True,
)
INDEXING = Cause(
    "indexing-in-a-loop",
    "Indexing in a loop makes backward quadratic",
    ("Each of {calls:n index/indices} fills a gradient the size of the whole tensor, in {cost:time} a step.",),
    is_on_device=True,
)
PADDING = Cause(
    "padding",
    "Batches are mostly padding",
    ("Sequences are {width:n place} wide, but hold {mean:.0f} on average, and the longest of a batch {longest:.0f}.",),
    is_on_device=True,
)
FREEZE = Remedy(
    "If they are meant to stay as they are, freeze them, as in `backbone.requires_grad_(False)`. "
    "If they are meant to learn, give them to the optimizer.",
    assumptions.NEEDLESS_WORK,
)
DETACH = Remedy(
    "Where that model is not to learn from this loss, cut its output loose, as in `hidden = hidden.detach()`.",
    assumptions.NEEDLESS_WORK,
)
HOIST = Remedy("Compute it once, before the loop.", assumptions.NEEDLESS_WORK)
KEEP_FEATURES = Remedy("Run them over the data once, and train on what they give.", assumptions.NEEDLESS_WORK)
UNBIND = Remedy("Split the tensor once, as in `for step in batch.unbind(1):`.", assumptions.NEEDLESS_WORK)
TRIM = Remedy(
    "Pad each batch only to its longest sequence, as `nn.utils.rnn.pad_sequence(sequences, batch_first=True)` does.",
    assumptions.NEEDLESS_WORK,
)
GROUP = Remedy("Put sequences of like length in one batch, or pack several into one row.", assumptions.GROUPED_LENGTHS)


def unused_gradients(seen: Traced) -> Iterator[Finding]:
    window, sequence = seen.window, seen.trace.sequence
    if not (unused := window.notes and window.notes.get("unused_gradients")):
        return
    is_node = seen.has(Role.NODE) & (window.phase == BACKWARD) & window.in_whole_step
    # Large graphs are looked at only in the window's first steps.
    scale = seen.steps / max(len(np.unique(window.step[is_node & (sequence >= 0) & (sequence <= unused["until"])])), 1)
    unheld, shared, discarded = (
        seen.inside(is_node & np.isin(sequence, numbers))
        for numbers in (unused["unheld"], unused["shared"], unused["discarded"])
    )
    cost_us = scale * (seen.work_us(unheld) + _FOR_WEIGHTS * seen.work_us(shared))
    sites = (Frame.from_site(each.get("site")) for each in seen.stage.facts.get("optimizers", ()))
    figures = {"elements": unused["elements"], "held": unused["held_elements"]}
    yield Finding(
        UNUSED_GRADIENTS,
        FREEZE,
        seen.layers_in(joined(unheld, shared)),
        cost_us,
        figures,
        frame=next(sites, None),
        explains=unheld,
    )
    yield Finding(
        DISCARDED_GRADIENTS, DETACH, seen.layers_in(discarded), scale * seen.work_us(discarded), explains=discarded
    )


def repeated_results(stage: Stage) -> Iterator[Finding]:
    """Of calls inside each other, the outermost took longest."""
    notes = [window.notes.get("repeated_results", []) for window in stage.windows if window.notes]
    if notes and all(notes):
        line, cost_us = max(notes[0], key=lambda each: each[1])
        frame = Frame(*line)
        rows = [row for phase in range(len(PHASES)) for row in stage.sampled(phase) if frame in row.stack.own]
        covers = frozenset(each for row in rows for each in row.stack.own[row.stack.own.index(frame) :])
        # What waits, or comes from a generator, is the data of a test that repeats its batch.
        computing = (row for row in rows if not any(map(makes_batches, row.stack.own)))
        cost_us = min(cost_us, sum(row.us if row.cpu_us is None else row.cpu_us for row in computing))
        yield Finding(SAME_EACH_STEP, HOIST, on_line(frame), cost_us, frame=frame, covers=covers)


def frozen_layers(seen: Traced) -> Iterator[Finding]:
    """What forward does before it makes its first autograd node depends on the batch alone."""
    stage, window, trace = seen.stage, seen.window, seen.trace
    if stage.epochs <= 1 or not stage.facts.get("loader", {}).get("repeats"):
        return
    is_maker = np.isin(trace.sequence, trace.sequence[seen.has(Role.NODE) & (trace.sequence != NONE)])
    makers = np.flatnonzero(is_maker & window.is_operator & (window.phase == FORWARD))[::-1]
    makers = np.sort(makers[np.unique(trace.sequence[makers], return_index=True)[1]])  # The last with each number.
    steps, firsts = np.unique(window.step[makers], return_index=True)
    before = union(np.array([window.steps[step].start for step in steps], dtype=np.int64), trace.start[makers[firsts]])
    stretches = intersection(before, seen.during(FORWARD))
    if _holds(seen, stretches, *ARITHMETIC) and not _holds(
        seen, intersection(before, seen.during(FORWARD, OTHER)), Role.RANDOM
    ):
        cost_us = seen.work_us(stretches)
        exhibit, avoidable_us = seen.layers_in(stretches), cost_us * (1 - 1 / stage.epochs)
        yield Finding(
            SAME_EACH_EPOCH, KEEP_FEATURES, exhibit, cost_us, {"epochs": stage.epochs}, avoidable_us, explains=stretches
        )


def indexing_in_a_loop(seen: Traced) -> Iterator[Finding]:
    timeline = seen.timeline
    chosen = seen.has(Role.INDEXING_BACKWARD, rows=timeline.calls) & ~timeline.is_tiny
    nodes = timeline.calls[chosen]
    # A deep model may well index once in each of its layers.
    owners = seen.window.layer[nodes]
    counts = np.bincount(owners + 1)
    nodes = nodes[counts[owners + 1] >= _LOOP_REPEATS * seen.steps]
    if len(nodes) and seen.window.layers:  # With none, a whole model would look like one loop.
        stretches, layer = seen.inside(nodes), int(counts.argmax()) - 1
        figures = {"calls": len(nodes) / seen.steps}
        named = None if layer == NONE else seen.window.layers[layer]
        exhibit = seen.named(Shown.OPERATORS, nodes)
        yield Finding(INDEXING, UNBIND, exhibit, seen.work_us(stretches), figures, layer=named, explains=stretches)


def padding(stage: Stage) -> Iterator[Finding]:
    """A model's work grows at least as its sequences' length does."""
    loader = stage.facts.get("loader", {})
    if not (lengths := loader.get("padding")) or not 0 < lengths["mean"] < _MOSTLY_PADDING * lengths["width"]:
        return
    can_trim = lengths["longest"] < _WORTH_TRIMMING * lengths["width"]
    work_us = sum(stage.phases_us[phase] or 0 for phase in (FORWARD, BACKWARD))
    cost_us, trimmed_us = (work_us * (1 - lengths[key] / lengths["width"]) for key in ("mean", "longest"))
    making = [row for row in (*stage.in_workers, *stage.sampled(DATA)) if row.stack.in_fetch]
    frame = stage.samples.dearest(making) or Frame.from_site(loader.get("collate_site") or loader.get("site"))
    remedy, exhibit = TRIM if can_trim else GROUP, on_line_or_phase(frame, FORWARD)
    yield Finding(PADDING, remedy, exhibit, cost_us, lengths, trimmed_us if can_trim else None, frame=frame)


def _holds(seen: Traced, stretches: Intervals, *roles: Role) -> bool:
    rows = np.flatnonzero(seen.has(*roles))
    return bool(length_within(stretches, seen.trace.start[rows], seen.trace.end[rows]).any())
