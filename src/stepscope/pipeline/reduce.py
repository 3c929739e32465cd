"""One rank's files to its small tables. This is what runs in each process, or on each Dask worker."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from stepscope.analysis.compiled.compilations import compilation_rows
from stepscope.analysis.compiled.kernels import compiled_kernel_rows, unseen_warnings
from stepscope.analysis.device.blind_spots import blind_spot_warnings, without_slowed_steps
from stepscope.analysis.device.copies import copy_rows
from stepscope.analysis.device.critical_path import critical_path_rows
from stepscope.analysis.device.devices import device_rows
from stepscope.analysis.device.kernels import kernel_rows
from stepscope.analysis.distributed.calls import Calls, rank_calls
from stepscope.analysis.distributed.disturbance import Disturbance, disturbance_of, marked
from stepscope.analysis.distributed.pace import Pace, paces
from stepscope.analysis.flops.rates import roofline_rows, utilisation_rows, with_flops
from stepscope.analysis.lines.layers import layer_line_rows
from stepscope.analysis.lines.parts import job_rows
from stepscope.analysis.lines.rows import activity_rows, library_rows, line_rows, source_rows
from stepscope.analysis.memory.checkpointing import checkpointing_rows
from stepscope.analysis.memory.failures import held_memory_rows, out_of_memory_rows
from stepscope.analysis.memory.peaks import memory_curve_rows, memory_rows, with_activations
from stepscope.analysis.recording import Recording
from stepscope.analysis.time.annotations import annotation_rows
from stepscope.analysis.time.layers import layer_rows, layer_step_rows, layer_work_rows
from stepscope.analysis.time.operators import operator_rows, operator_shape_rows
from stepscope.analysis.time.slowdowns import slowdown_rows
from stepscope.analysis.time.stages import stage_rows
from stepscope.analysis.time.stalls import stall_rows
from stepscope.analysis.time.steps import steps_from_windows
from stepscope.errors import StepscopeError
from stepscope.findings.finding import RankFindings
from stepscope.findings.judge import rank_findings
from stepscope.format.notes import Note
from stepscope.link.link import link
from stepscope.link.window import Window
from stepscope.pipeline.ranks import Life, life_of
from stepscope.pipeline.windows import of_one_profile
from stepscope.read.files import name_of
from stepscope.read.kineto.document import Ahead
from stepscope.read.kineto.events import Batch
from stepscope.read.kineto.reader import read_trace
from stepscope.read.locate.source import RankSource
from stepscope.read.rank_folder import Damage, read_about, read_notes, read_steps
from stepscope.read.samples import read_accounts
from stepscope.tables.catalog import DETAIL_TABLES, Tables
from stepscope.tables.steps import Steps

Progress = Callable[[int], None]  # Takes the stored bytes that have been read so far.
ReadWindow = Callable[[str, Progress | None], Window]


@dataclass(frozen=True)
class Request:
    """What is asked of every rank."""

    peak_flops: float | None
    disturbance: Disturbance
    most_steps: int  # A longer log stays on disk.
    detailed: bool
    chosen_rank: int | None = None


@dataclass(frozen=True)
class RankResult:
    tables: Tables
    findings: RankFindings
    life: Life
    calls: Calls
    paces: dict[str, Pace]
    steps: Steps | None


class _Tally:
    """Adds up the progress through several files."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._files = progress, list[int]()

    def for_next_file(self) -> Progress:
        self._files.append(0)
        return self._advance

    def _advance(self, done: int) -> None:
        self._files[-1] = done
        if self._progress:
            self._progress(sum(self._files))


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, StepscopeError) else f"Reading failed with {error!r}."


def read_disturbance(source: RankSource) -> Disturbance:
    return disturbance_of(read_clock(source, {}))


def read_clock(source: RankSource, disturbance: Disturbance) -> Steps:
    """The steps of a rank that has a folder."""
    assert source.folder is not None
    about = read_about(source.folder)
    return marked(without_slowed_steps(read_steps(source.folder, about, source.rank), about)[0], disturbance)


def read_window(path: str, progress: Progress | None, ahead: Ahead[Batch] | None = None) -> Window:
    return link(read_trace(path, progress, ahead))


def read_recording(
    source: RankSource, disturbance: Disturbance, progress: Progress | None = None, read: ReadWindow = read_window
) -> Recording:
    """A trace that cannot be read becomes a warning, unless the rank has nothing else."""
    windows, errors, tally = [], {}, _Tally(progress)
    for path in source.traces:
        try:
            windows.append(read(path, tally.for_next_file()))
        except Exception as error:
            errors[path] = error
    windows, texts = of_one_profile(windows)
    texts += [f"Left out {name_of(path)}. {explained(error)}" for path, error in errors.items()]
    if source.folder is None:
        if errors and not windows:
            raise errors[source.traces[0]]
        return Recording(source.rank, {}, _warnings(texts), steps_from_windows(source.rank, windows), windows)
    damage: Damage = {}
    about = read_about(source.folder, damage)
    steps, slowed = without_slowed_steps(read_steps(source.folder, about, source.rank, damage), about)
    steps, texts = marked(steps, disturbance), texts + slowed
    is_damaged, accounts = bool(damage), read_accounts(source.folder, damage)
    notes = _warnings(damage.values()) + read_notes(source.folder) + _warnings(texts)
    return Recording(source.rank, about, notes, steps, windows, is_damaged, accounts)


def _warnings(texts: Iterable[str]) -> list[Note]:
    return [{"note": "warning", "text": text} for text in texts]


def read_and_reduce(request: Request, source: RankSource, read: ReadWindow = read_window) -> RankResult:
    return reduce_rank(request, source, read_recording(source, request.disturbance, None, read))


def reduce_rank(request: Request, source: RankSource, recording: Recording) -> RankResult:
    tables = _tables(recording, request.peak_flops)
    findings = rank_findings(recording, tables)
    if not request.detailed:
        for name in DETAIL_TABLES:
            setattr(tables, name, [])
    is_recorded = source.folder is not None
    return RankResult(
        tables=tables,
        findings=findings,
        life=life_of(recording, tables, source),
        calls=rank_calls(recording),
        paces=paces(recording),
        steps=None if is_recorded and len(recording.steps) > request.most_steps else recording.steps,
    )


def _tables(recording: Recording, peak_flops: float | None) -> Tables:
    layers = with_activations(recording, with_flops(recording, layer_rows(recording)))
    return Tables(
        warnings=[note["text"] for note in recording.notes if note["note"] == "warning"]
        + [warning for window in recording.windows for warning in window.trace.warnings]
        + unseen_warnings(recording)
        + blind_spot_warnings(recording),
        job=job_rows(recording),
        activities=activity_rows(recording),
        stages=stage_rows(recording),
        lines=line_rows(recording),
        library=library_rows(recording),
        source=source_rows(recording),
        layers=layers,
        annotations=annotation_rows(recording),
        layer_steps=layer_step_rows(recording),
        layer_work=layer_work_rows(recording),
        layer_lines=layer_line_rows(recording),
        operators=operator_rows(recording),
        operator_shapes=operator_shape_rows(recording),
        kernels=kernel_rows(recording),
        compiled_kernels=compiled_kernel_rows(recording),
        compilations=compilation_rows(recording),
        devices=device_rows(recording),
        copies=copy_rows(recording),
        critical_path=critical_path_rows(recording),
        memory=memory_rows(recording),
        memory_curve=memory_curve_rows(recording),
        checkpointing=checkpointing_rows(recording, layers),
        out_of_memory=out_of_memory_rows(recording),
        held_memory=held_memory_rows(recording),
        roofline=roofline_rows(recording),
        utilisation=utilisation_rows(recording, peak_flops),
        stalls=stall_rows(recording),
        slowdowns=slowdown_rows(recording),
    )
