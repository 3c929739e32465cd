"""What `torch.compile` did, on which line and in which step."""

from collections import defaultdict

from msgspec import Struct

from stepscope.render.page.sheets.scene import Absence, Scene
from stepscope.render.words.compiling import CACHE, KINDS, compiling_in_full
from stepscope.render.words.view import share
from stepscope.tables.compiled import CompilationRow, CompiledKernelRow

_MOST_EVENTS = 2000


class CompileEvent(Struct):
    row: CompilationRow
    kind: str
    cache: str | None
    source: str | None


class CompiledKernel(Struct):
    row: CompiledKernelRow
    lines: list[tuple[str, int]]
    share: float | None


class CompilingSheet(Struct):
    sentence: str | None
    events: list[CompileEvent]
    left_out: int
    steps: list[int]  # Of this stage, those with an event.
    by_step: dict[str, list[float]]  # For each kind, its time in each of those.
    kernels: list[CompiledKernel]


def compiling_sheet(scene: Scene) -> CompilingSheet | Absence:
    rows, kernels = scene.of_rank(scene.tables.compilations), scene.own(scene.tables.compiled_kernels)
    if not (rows or kernels):
        if scene.is_foreign:
            why = "A trace from elsewhere does not say what was compiled, where or why."
            return Absence("No record of compiling here", why, "stepscope run PROGRAM")
        return Absence("Nothing was compiled", "This run has no record of a call to `torch.compile`'s compiler.")
    times_us: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for row in scene.own(rows):
        if row.step is not None and row.duration_us:
            times_us[row.kind][row.step] += row.duration_us
    steps = sorted({step for own in times_us.values() for step in own})
    # Breaks and fallbacks are few, and have no time of their own to be kept for.
    kept = {id(row) for row in sorted(rows, key=lambda row: -(row.duration_us or float("inf")))[:_MOST_EVENTS]}
    whole_us = scene.whole(row.per_step_us or 0 for row in kernels)
    return CompilingSheet(
        sentence=compiling_in_full(scene, rows) if rows else None,
        events=[_event(scene, row) for row in rows if id(row) in kept],
        left_out=len(rows) - len(kept),
        steps=steps,
        by_step={kind: [own[step] for step in steps] for kind, own in times_us.items()},
        kernels=[CompiledKernel(row, _lines(row), share(row.per_step_us, whole_us)) for row in kernels],
    )


def _event(scene: Scene, row: CompilationRow) -> CompileEvent:
    source = scene.text_of(row.file, row.line) or row.function
    return CompileEvent(row, KINDS[row.kind], CACHE.get(row.cache or ""), source)


def _lines(row: CompiledKernelRow) -> list[tuple[str, int]]:
    places = (place.rpartition(":") for place in (row.lines or "").split(", "))
    return [(file, int(line)) for file, _, line in places if line.isdecimal()]
