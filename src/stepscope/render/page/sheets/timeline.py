"""A rank's windows for the page's timeline."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from stepscope.analysis.device.critical_path import critical_rows
from stepscope.link.window import Window
from stepscope.read.trace import NONE, Kind, Mask
from stepscope.render.page.packing import Section
from stepscope.render.page.sheets.tracks import Spans, spans_on_tracks

MOST_SPANS = 1_100_000
_MOST_WINDOWS = 24
_LONGEST_DETAIL = 400


def timeline_sections(windows: list[Window], most_spans: int) -> Iterator[Section]:
    """A section for each window. One that does not fit keeps a stretch of its steps, or none."""
    sections = {}
    room = most_spans
    for place, index in enumerate(_most_wanted_first(windows)):
        window = windows[index]
        section: Section = {
            "stage": window.stage,
            "file": PurePath(window.trace.path).name,
            "reason": window.notes["reason"] if window.notes else None,
            "steps": [step.number for step in window.steps],
            "total": len(window.trace),
        }
        kept = _rows_that_fit(window, room, may_split_step=place == 0)
        if place < _MOST_WINDOWS and kept.any():
            room -= int(kept.sum())
            section |= _drawn(window, kept)
        sections[index] = section
    return (sections[index] for index in sorted(sections))


def _most_wanted_first(windows: list[Window]) -> list[int]:
    """Each stage's first window, then those that a slowdown or a user asked for, then the newest."""
    by_stage: dict[str | None, list[int]] = {}
    for index, window in enumerate(windows):
        by_stage.setdefault(window.stage, []).append(index)

    def is_routine(index: int) -> bool:
        notes = windows[index].notes
        return notes is None or notes["reason"] == "schedule"

    stages = sorted(by_stage.items(), key=lambda item: item[0] != "train")
    queues = [[first, *sorted(rest, key=lambda index: (is_routine(index), -index))] for _, (first, *rest) in stages]
    return [index for turn in zip_longest(*queues) for index in turn if index is not None]


def _rows_that_fit(window: Window, room: int, may_split_step: bool) -> Mask:
    """All rows, or else the whole steps around the slowest, or else how that step begins."""
    count = len(window.trace)
    if count <= room:
        return np.ones(count, dtype=np.bool_)
    wanted = np.ones(count, dtype=np.bool_)
    if window.steps:
        sizes = np.bincount(window.step[window.step != NONE], minlength=len(window.steps))
        slowest = int(np.argmax([step.end - step.start for step in window.steps]))
        nearest = np.argsort(np.abs(np.arange(len(sizes)) - slowest), kind="stable")
        if len(fitting := nearest[np.cumsum(sizes[nearest]) <= room]):
            return np.isin(window.step, fitting)
        wanted = window.step == slowest
    return np.asarray(wanted & (np.cumsum(wanted) <= (room if may_split_step else 0)))


def _drawn(window: Window, kept: Mask) -> Section:
    trace = window.trace
    spans = spans_on_tracks(window, kept)
    row = spans.row  # NONE for a span that the trace does not hold as such, which picks the value appended.

    def of_rows(column: NDArray[np.generic], absent: int = NONE) -> NDArray[np.int32]:
        return np.concatenate([column.astype(np.int32), np.array([absent], np.int32)])[row]

    place = np.full(len(trace) + 1, NONE, dtype=np.int32)
    place[row] = np.arange(len(row))
    place[NONE] = NONE
    launch = place[of_rows(window.launch)]
    critical = np.zeros(len(trace), dtype=np.bool_)
    critical[critical_rows(window)] = True
    names, name = np.unique(spans.name, return_inverse=True)
    details, detail = np.unique(of_rows(trace.detail), return_inverse=True)
    held = np.unique(window.step[kept])
    return {
        "kept": int(kept.sum()),
        "kept_steps": [window.steps[index].number for index in held[held != NONE]],
        "is_split": bool(np.isin(window.step[~kept], held).any()),
        "tracks": spans.tracks,
        "kinds": [kind.name.lower().replace("_", " ") for kind in Kind],
        "names": [spans.names[index] for index in names],
        "details": [{} if index == NONE else _as_text(trace.details[index]) for index in details],
        "layers": window.layers,
        **_times(spans),
        "track": spans.track.astype(np.int32),
        "name": name.astype(np.int32),
        "detail": detail.astype(np.int32),
        "kind": of_rows(trace.kind).astype(np.int8),
        "phase": spans.phase.astype(np.int8),
        "layer": spans.layer.astype(np.int32),
        "step": spans.step.astype(np.int32),
        "launch_offset": np.where(launch == NONE, 0, np.arange(len(row)) - launch).astype(np.int32),
        "critical": of_rows(critical, absent=0).astype(np.uint8),
    }


def _times(spans: Spans) -> Section:
    """Nanoseconds since the span before, as small numbers pack well."""
    gaps, lengths = np.diff(spans.start, prepend=spans.start[:1]), spans.end - spans.start
    return {
        name: times.astype(np.uint32 if times.max(initial=0) < 2**32 else np.float64)
        for name, times in (("gap", gaps), ("length", lengths))
    }


def _as_text(detail: dict[str, object]) -> dict[str, str]:
    texts = {key: str(value) for key, value in detail.items()}
    return {key: text if len(text) <= _LONGEST_DETAIL else text[:_LONGEST_DETAIL] + "…" for key, text in texts.items()}
