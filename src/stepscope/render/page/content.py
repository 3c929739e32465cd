"""What a report's page holds, as named parts that the browser unpacks when a view needs them."""

import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from stepscope.analysis.recording import Recording
from stepscope.findings.exhibit import Shown
from stepscope.format.privacy import safe_urls
from stepscope.render.colours import PHASE_COLOURS
from stepscope.render.page import assets
from stepscope.render.page.packing import Section, pack
from stepscope.render.page.sheets.answer import answer_sheet
from stepscope.render.page.sheets.compiling import compiling_sheet
from stepscope.render.page.sheets.device import device_sheet
from stepscope.render.page.sheets.flops import flops_sheet
from stepscope.render.page.sheets.heat_map import heat_map_sections
from stepscope.render.page.sheets.job import job_sheet
from stepscope.render.page.sheets.layers import layers_sheet
from stepscope.render.page.sheets.memory import memory_sheet
from stepscope.render.page.sheets.operators import operators_sheet
from stepscope.render.page.sheets.ranks import ranks_sheet, run_sheet
from stepscope.render.page.sheets.scene import Absence, Scene
from stepscope.render.page.sheets.source import source_sheet
from stepscope.render.page.sheets.stalls import stalls_sheet
from stepscope.render.page.sheets.steps import steps_section
from stepscope.render.page.sheets.summary import summary_sheet
from stepscope.render.page.sheets.timeline import MOST_SPANS, timeline_sections
from stepscope.render.words.view import Options, View, ranks_to_show
from stepscope.tables.catalog import DETAIL_TABLES, ROW_TYPES, Tables
from stepscope.tables.steps import Steps

# By view. A part holds a sheet for each stage, and is named for its view, as in `stalls`, or its rank too: `job-3`.
_OF_A_RANK: dict[str, Callable[[Scene], Struct]] = {
    "answer": answer_sheet,
    "job": job_sheet,
    "source": source_sheet,
    "layers": layers_sheet,
    "operators": operators_sheet,
    "compiling": compiling_sheet,
    "device": device_sheet,
    "memory": memory_sheet,
    "flops": flops_sheet,
}
_RANK_VIEWS = (*_OF_A_RANK, "steps")
_OF_THE_JOB: dict[str, Callable[[Scene], Struct]] = {"stalls": stalls_sheet, "ranks": ranks_sheet}
# A rank's sheets read other ranks' rows only of these.
_SHARED_TABLES = ("findings", "stages", "stalls", "slowdowns", "ranks", "out_of_memory", "held_memory")
_OWN_TABLES = [
    name for name, row in ROW_TYPES.items() if "rank" in row.__struct_fields__ and name not in _SHARED_TABLES
]

# What a file may hold. Bytes are as packed.
_MOST_STEPS = 200_000
_DETAIL_BYTES, _MOST_DETAILED_RANKS = 4_000_000, 64
_TIMELINE_BYTES, _MOST_TIMELINES = 10_000_000, 4


def frame_part(label: str, views: str, report: Struct | None = None) -> bytes:
    """The part that every page starts from. `views` is how their paths under `front/` begin."""
    return pack({"label": label, "views": assets.views(views), "colours": PHASE_COLOURS, "report": report})


def _part_of(view: str, scenes: list[Scene], thinning: int = 1) -> bytes:
    def section(scene: Scene) -> Section:
        return steps_section(scene, _MOST_STEPS // thinning) if view == "steps" else asdict(_OF_A_RANK[view](scene))

    return pack(*({"stage": scene.stage} | section(scene) for scene in scenes))


@dataclass
class ReportContent:
    label: str
    path: str  # That a command would be given to read the job again.
    tables: Tables
    steps: Callable[[int], Steps]
    recording: Callable[[int], Recording]
    rank: int | None = None  # To open on, in place of the first.

    def part(self, name: str) -> bytes | None:
        """Any one part, for a server that is asked for them in turn. None if there is no such part."""
        if name in ("frame", "heat", "run", *_OF_THE_JOB):
            return self._of_the_job(name)
        view, _, number = name.partition("-")
        rank = next((rank for rank in self._stages if str(rank) == number), None)
        if rank is not None and view == "timeline":
            return self._timeline(rank, MOST_SPANS, _TIMELINE_BYTES)
        return _part_of(view, self._scenes_of(rank)) if rank is not None and view in _RANK_VIEWS else None

    def parts_that_fit(self) -> dict[str, bytes]:
        """The parts for a file: the job's, and those of as many ranks as keep it small enough to mail."""
        parts, spent, first = {"frame": self._of_the_job("frame")}, 0, self._first.rank
        named = dict.fromkeys([first, *(row.rank for row in self.tables.findings if row.rank is not None)])
        for place, rank in enumerate(named | self._stages):
            if rank not in named and (spent > _DETAIL_BYTES or place >= _MOST_DETAILED_RANKS):
                break
            scenes = self._scenes_of(rank)
            own = {f"{view}-{rank}": _part_of(view, scenes, 10 if place else 1) for view in _RANK_VIEWS}
            parts, spent = parts | own, spent + sum(map(len, own.values()))
        parts |= {name: self._of_the_job(name) for name in ("heat", "run", *_OF_THE_JOB)}
        ranks = self._with_timelines()
        for rank in ranks:
            parts[f"timeline-{rank}"] = self._timeline(rank, MOST_SPANS // len(ranks), _TIMELINE_BYTES // len(ranks))
        return parts

    def _with_timelines(self) -> list[int]:
        """The first rank, those whose timeline is a finding's evidence, and those that the others wait for."""
        wanted = (Shown.SPANS.value, Shown.BALANCE.value)
        named = (row.rank for shown in wanted for row in self.tables.findings if row.evidence_in == shown)
        return list(dict.fromkeys([self._first.rank, *(rank for rank in named if rank is not None)]))[:_MOST_TIMELINES]

    @cached_property
    def _first(self) -> View:
        return View.choose(self.tables, self.steps, Options(rank=self.rank))

    @cached_property
    def _stages(self) -> dict[int, list[str | None]]:
        """By rank. None stands for what was traced outside the steps."""
        found: dict[int, dict[str | None, None]] = {rank: {} for rank in ranks_to_show(self.tables)}
        for name in ("stages", "stalls", "operators", "kernels"):
            for row in getattr(self.tables, name):
                found.setdefault(row.rank, {})[row.stage] = None
        return {rank: list(stages) or [None] for rank, stages in found.items()}

    @cached_property
    def _rows_by_rank(self) -> dict[int, dict[str, list[Any]]]:
        by_rank: dict[int, dict[str, list[Any]]] = defaultdict(lambda: {name: [] for name in _OWN_TABLES})
        for name in _OWN_TABLES:
            for row in getattr(self.tables, name):
                by_rank[row.rank][name].append(row)
        return by_rank

    def _scene(self, tables: Tables, rank: int, stage: str | None) -> Scene:
        summary = next((row for row in tables.stages if (row.rank, row.stage) == (rank, stage)), None)
        own = self._rows_by_rank[rank]
        is_detailed = any(own.get(name) for name in DETAIL_TABLES)
        elsewhere = frozenset(name for name in DETAIL_TABLES if not is_detailed and getattr(self.tables, name))
        path = shlex.quote(safe_urls(self.path))
        return Scene(tables, self._steps_once, Options(), rank, stage, summary, path, elsewhere)

    def _scenes_of(self, rank: int) -> list[Scene]:
        tables = replace(self.tables, **self._rows_by_rank[rank])
        return [self._scene(tables, rank, stage) for stage in self._stages[rank]]

    @cached_property
    def _steps_once(self) -> Callable[[int], Steps]:
        """A long log is read from disk each time that it is asked for."""
        return lru_cache(maxsize=1)(self.steps)

    def _of_the_job(self, name: str) -> bytes:
        if name == "heat":
            return pack(*heat_map_sections(self.tables.stages, self.steps))
        first = self._first
        scene = self._scene(self.tables, first.rank, first.stage)
        if name == "frame":
            return frame_part(self.label, "views", summary_sheet(scene, self._stages))
        if name == "run":
            return pack(asdict(run_sheet(scene)))
        rank_of = {stage: rank for rank, own in reversed(self._stages.items()) for stage in own}
        rank_of |= dict.fromkeys(self._stages[first.rank], first.rank)
        scenes = (self._scene(self.tables, rank, stage) for stage, rank in rank_of.items())
        return pack(*({"stage": each.stage} | asdict(_OF_THE_JOB[name](each)) for each in scenes))

    def _timeline(self, rank: int, most_spans: int, most_bytes: int) -> bytes:
        """A section for each stage, which says why it may have no window, and then one for each window."""
        windows = self.recording(rank).windows
        empty = Absence("No timeline here", "The traces hold no span.")
        stages = [
            {"stage": each.stage, "absence": each.untraced("timeline") or empty} for each in self._scenes_of(rank)
        ]
        most_spans = min(most_spans, sum(len(window.trace) for window in windows))
        while len(part := pack(*stages, *timeline_sections(windows, most_spans))) > most_bytes and most_spans:
            most_spans = int(most_spans * 0.9 * most_bytes / len(part))
        return part
