"""What the compiler did, each thing in its step."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stepscope.analysis.compiled.breaks import eager_stretches
from stepscope.analysis.grouping import whole_steps_by_stage
from stepscope.analysis.intervals import length_within
from stepscope.analysis.recording import Recording
from stepscope.format.notes import CompilationNote, Frame
from stepscope.tables.compiled import CompilationRow


def compilation_rows(recording: Recording) -> list[CompilationRow]:
    """In order of time. Each function around a graph break meets it again, and it is listed once for a step."""
    notes = [note for note in recording.notes if note["note"] == "compilation"]
    eager_us, rows, seen = _eager_us(recording) if notes else {}, [], set()
    for note, (stage, step) in zip(notes, _steps_of(recording, notes), strict=True):
        frame, is_break = note["frame"], note["kind"] == "graph_break"
        if not is_break or (stage, step, frame) not in seen:
            seen.add((stage, step, frame) if is_break else None)
            file, line, function = frame[:3] if frame else (None, None, None)
            cost_us = eager_us.get((stage, frame)) if is_break else None
            figures = note["reason"], note["duration_us"], note["cache"], cost_us
            rows.append(CompilationRow(recording.rank, stage, step, note["kind"], file, line, function, *figures))
    return rows


def _steps_of(recording: Recording, notes: list[CompilationNote]) -> Iterator[tuple[str | None, int | None]]:
    """A step takes the notes that follow its start, for as long as it has time that it spent on compiling."""
    steps = recording.steps
    compiling = np.flatnonzero(steps.counters["compile_us"] > 0) if notes else np.zeros(0, dtype=np.intp)
    starts = steps.start_ns[compiling]
    spent: Counter[int] = Counter()
    durations_us = {note["start_ns"]: note["duration_us"] for note in notes if note["duration_us"]}
    for note in notes:
        place = int(np.searchsorted(starts, note["start_ns"], side="right")) - 1
        if place >= 0:
            row, duration_us = compiling[place], durations_us.get(note["start_ns"], 0)
            had_us = steps.counters["compile_us"][row] + steps.counters["gc_us"][row]
            if spent[place] + duration_us / 2 < had_us:
                spent.update({place: note["duration_us"] or 0})
                yield steps.stage_names[steps.stage[row]], int(steps.step[row])
                continue
        yield None, None


def _eager_us(recording: Recording) -> dict[tuple[str | None, Frame | None], float]:
    found: Counter[tuple[str | None, Frame | None]] = Counter()
    steps = whole_steps_by_stage(recording.windows)
    for window in (each for each in recording.windows if each.whole_steps):
        whole = np.array([(step.start, step.end) for step in window.steps if not step.is_stub]).T
        for line, stretches in eager_stretches(recording, window).items():
            found.update({(window.stage, line): length_within(stretches, *whole).sum() / 1e3 / steps[window.stage]})
    return {key: float(us) for key, us in found.items()}
