"""One file's worth of tracing: steps of one stage, and whatever came between them."""

import gc
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import torch

from stepscope.format.step_log import FORWARD, OTHER, PHASES
from stepscope.format.window import PAUSE_LABEL, PHASE_PREFIX, SPAN_PREFIX, STEP_PREFIX, WindowNotes, label
from stepscope.record.marks import Mark
from stepscope.record.models.compiled.marks import CompiledMarks
from stepscope.record.models.labels import LayerLabels
from stepscope.record.patches.cuda import on_a_device_in_use
from stepscope.record.patches.distributed import waits_as_spans
from stepscope.record.patches.hook_state import TraceSpan
from stepscope.record.patches.trace_hook import TraceHook
from stepscope.record.sampling.lines import LineTracer
from stepscope.record.sampling.whole_job import WholeJob
from stepscope.record.tracing.backends.base import Backend
from stepscope.record.tracing.budget import Budget
from stepscope.record.tracing.graph import Graphs
from stepscope.record.tracing.trace_file import MARK_PREFIX, TracedStep, write_window

_PHASE_LABELS: dict[int | None, str | None] = {
    **{phase: PHASE_PREFIX + name for phase, name in enumerate(PHASES)},
    OTHER: None,
    None: PAUSE_LABEL,
}


class Window:
    def __init__(self, backend: Backend, notes: WindowNotes, job: WholeJob) -> None:
        self.backend = backend
        self.notes = notes
        notes["host_only"] = backend.is_host_only
        self.stage = notes["stage"]
        self.thread = threading.get_ident()
        self.layers: LayerLabels | None = None
        self.graphs = Graphs()
        self.is_abandoned = False
        self._lines: LineTracer | None = None
        self._places: dict[Mark, int] = {}
        self._lookups: dict[Mark, Counter[int]] = {}
        self._whole_lookups: Counter[int] = Counter()
        self._steps: list[TracedStep] = []
        self._span_numbers: dict[str, int] = {}
        self._mark: Mark | None = None
        self._outer_label: str | None = None
        self._phase_label: str | None = None
        self._outer_span: TraceSpan | None = None
        self._phase_span: TraceSpan | None = None
        hook = TraceHook()
        with ExitStack() as undo:
            with on_a_device_in_use():
                backend.start()
            undo.callback(self._stop_tracer)
            if backend.writes_files:
                undo.callback(_end_open_annotations)
                undo.enter_context(waits_as_spans(backend.span))
                job.window_opens()
                undo.callback(lambda: notes.update({"stack_samples": job.window_closes()}))
                self._lines = LineTracer(hook)
                undo.callback(self._note_lines, self._lines)
            if backend.tracing.mark_layers and backend.traces:
                self.layers = layers = LayerLabels(backend.span, hook)
                undo.callback(lambda: notes.update({"layers": layers.close(self._whole_lookups, len(self._steps))}))
                undo.callback(self._note_compiled, CompiledMarks(backend.span, layers.layer_of))
            self.budget = Budget()
            self._undo = undo.pop_all()

    def follow(self, mark: Mark, phase: int | None) -> None:
        """Keeps a span open for the clock's mark, and inside it one for its phase."""
        if mark is not self._mark:
            if self._mark is not None and self.layers is not None and self.layers.lookups:
                self._lookups[self._mark], self.layers.lookups = self.layers.lookups, Counter()
            self._mark, self._places[mark], mark.is_disturbed = mark, len(self._places), True
            self._show_phase(None)
            if self.backend.writes_files:
                self._show_outer(f"{MARK_PREFIX}{self._places[mark]}")
        self._show_phase(_PHASE_LABELS[phase])
        if self._lines is not None:
            # The other phases make no node of the user's, and a loader's Python would only be slowed.
            (self._lines.resume if phase in (FORWARD, OTHER) else self._lines.suspend)()

    def expect_step(self, number: int) -> None:
        """An outside profiler's ranges cannot be mended afterwards, so there a step begins where it is expected to."""
        if not self.backend.writes_files and (text := f"{STEP_PREFIX}{number}") != self._outer_label:
            phase_label = self._phase_label
            self._show_phase(None)
            self._show_outer(text)
            self._show_phase(phase_label)

    def take(self, number: int, marks: list[Mark]) -> bool:
        """Makes a step one of this window's, if all its work was traced with nothing else in between."""
        if self._steps and self._steps[-1].number == number:
            return True
        marks = [mark for mark in marks if mark.start_ns]  # Between two that nest, the gap is an empty stand-in.
        places = [self._places.get(mark, -2) for mark in marks]
        if any(
            place < 0 and mark.kind == "fetch" and not mark.has_run_out
            for place, mark in zip(places, marks, strict=True)
        ):
            return False
        work = [n for n, mark in enumerate(marks) if mark.kind in ("call", "gradient", "backward", "update")]
        first, last = (work[0], work[-1]) if work else (len(marks) - 1,) * 2
        if places[first] < 0 or places[first : last + 1] != [*range(places[first], places[last] + 1)]:
            return False
        while first and places[first - 1] == places[first] - 1:
            first -= 1
        while last + 1 < len(marks) and places[last + 1] == places[last] + 1:
            last += 1
        self._steps.append(TracedStep(number, places[first], places[last]))
        self.notes["steps"].append(number)
        if self._lines is not None:
            self._lines.step_ended()
        for mark in marks if self._lookups else ():
            self._whole_lookups.update(self._lookups.get(mark, ()))
        return self.backend.traces

    def span(self, name: str) -> TraceSpan:
        index = self._span_numbers.setdefault(name, len(self._span_numbers))
        return self.backend.annotate(label(SPAN_PREFIX, index, name))

    def stop(self) -> None:
        with self._undo:
            self._show_phase(None)
            self._show_outer(None)
            self.graphs.add_to(self.notes)
            self.notes["spans"] = list(self._span_numbers)

    def write(self, path: Path) -> None:
        exported = path.with_name(f".{path.name}.export")
        try:
            self.backend.export(exported)
            write_window(exported, path, self.notes, self._steps)
        finally:
            exported.unlink(missing_ok=True)

    def _stop_tracer(self) -> None:
        if self.is_abandoned:
            self.backend.abandon()
        else:
            with on_a_device_in_use():
                self.backend.stop()

    def _note_compiled(self, marks: CompiledMarks) -> None:
        if (compiled := marks.close()) is not None:
            self.notes["compiled"] = compiled

    def _note_lines(self, tracer: LineTracer) -> None:
        self.notes["line_changes"], self.notes["repeated_results"] = tracer.stop()

    def _show_outer(self, text: str | None) -> None:
        self._outer_label, self._outer_span = text, self._replace(self._outer_span, text)

    def _show_phase(self, text: str | None) -> None:
        if text != self._phase_label:
            self._phase_label, self._phase_span = text, self._replace(self._phase_span, text)

    def _replace(self, span: TraceSpan | None, text: str | None) -> TraceSpan | None:
        if span is not None:
            span.__exit__(None, None, None)
        if text is None:
            return None
        span = self.backend.span(text)
        span.__enter__()
        return span


def _end_open_annotations() -> None:
    """A `record_function` that opens in one trace and closes in the next writes to memory that was freed."""
    annotation = torch.profiler.record_function
    for each in gc.get_referrers(annotation):
        if type(each) is annotation and getattr(each, "record", None) is not None:
            each.__exit__(None, None, None)
