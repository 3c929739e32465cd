"""Samples as the tables `lines`, `library`, `activities` and `source`."""

from collections import Counter

from stepscope.analysis.lines.samples import Sampled, cpu_us, grouped, main_callee, samples_of, total_us
from stepscope.analysis.lines.traced import backward_us, compiled_shares, device_us
from stepscope.analysis.recording import Recording
from stepscope.analysis.remembering import once_for_each
from stepscope.format.samples import MAIN, STEPS
from stepscope.format.step_log import BACKWARD, PHASES
from stepscope.link.stacks import Activity, Stack, function_name
from stepscope.tables.lines import ActivityRow, LibraryRow, LineRow, SourceRow

# Inside steps the phases say as much as these would.
_PHASE_LIKE = (Activity.LOADING, Activity.TRAINING)


def line_rows(recording: Recording) -> list[LineRow]:
    """The dearest first."""
    samples = samples_of(recording).rows
    launched = {stage: device_us(recording, stage) for stage in recording.steps.stage_names if samples}
    on_device: Counter[object] = Counter()
    shared = _with_traced_lines(recording).copy()
    for name, by_line in launched.items():
        for (during, frame), us in by_line.items():
            on_device.update({(MAIN, STEPS, name, during, frame[:2]): us})
            shared.append(Sampled(MAIN, STEPS, name, during, None, Stack([frame]), 0, 0, None))
    rows = []
    for place, own in grouped(shared, lambda row: (*row[:4], row.stack.line and row.stack.line[:2])).items():
        process, part, stage, phase, at = place
        # A comprehension has a frame of its own, on a line of its function's.
        file, line, function = next((frame[:3] for frame in own[0].stack.own if frame[:2] == at), (None, None, None))
        device = float(on_device[place]) if process == MAIN and launched.get(stage or "") else None
        figures = main_callee(own), total_us(own), cpu_us(own), device
        rows.append(LineRow(recording.rank, process, part, stage, phase, file, line, function, *figures))
    return sorted(rows, key=lambda row: -row.total_us)


def library_rows(recording: Recording) -> list[LibraryRow]:
    samples = samples_of(recording)
    under = (
        row
        for row in _with_traced_lines(recording)
        if row.process == MAIN and row.stack.library and row.stack.line in samples.drivers
    )
    by_function = grouped(under, lambda row: (*row[1:4], *row.stack.own[-1][:2], function_name(row.stack.library[-1])))
    rows = [LibraryRow(recording.rank, *key, total_us(own)) for key, own in by_function.items()]
    return sorted(rows, key=lambda row: -row.total_us)


def activity_rows(recording: Recording) -> list[ActivityRow]:
    known = (
        (row, row.stack.activity)
        for row in samples_of(recording).rows
        if row.process == MAIN and not (row.part == STEPS and row.stack.activity in _PHASE_LIKE)
    )
    sums: dict[tuple[str, str | None, str], float] = {}
    for row, activity in known:
        if activity is not None:
            key = row.part, row.stage, activity.value[0]
            sums[key] = sums.get(key, 0) + row.us
    return [ActivityRow(recording.rank, *key, us) for key, us in sorted(sums.items(), key=lambda item: -item[1])]


def source_rows(recording: Recording) -> list[SourceRow]:
    files = (item for account in recording.accounts for item in account["source"].items())
    return [SourceRow(file, int(line), text) for file, lines in files for line, text in lines.items()]


@once_for_each
def _with_traced_lines(recording: Recording) -> list[Sampled]:
    """A sample in backward or in compiled code shows only the call of it. A window says which lines made its work."""
    samples = samples_of(recording)
    by_place = grouped(samples.rows, lambda row: (row.stage, row.phase) if _hides_its_lines(row) else None)
    rows = by_place.pop(None, [])
    for own in by_place.values():
        stage, phase, whole_us, whole_cpu_us = own[0].stage or "", own[0].phase, total_us(own) or 1, cpu_us(own)
        if phase == PHASES[BACKWARD]:
            by_line = backward_us(recording, stage)
        else:
            shares = compiled_shares(recording, stage, PHASES.index(phase or ""))
            by_line = {frame: share * whole_us for frame, share in shares.items()}
        # Under a line that runs whole steps, the samples' own library frames say more.
        by_line = {frame: us for frame, us in by_line.items() if frame not in samples.drivers}
        left = max(1 - sum(by_line.values()) / whole_us, 0)
        rows += [row.scaled(left) for row in own]
        for frame, us in by_line.items():
            cpu = whole_cpu_us and whole_cpu_us * us / whole_us
            rows.append(own[0]._replace(stack=Stack([frame]), us=us, cpu_us=cpu))
    return rows


def _hides_its_lines(row: Sampled) -> bool:
    if (row.process, row.part) != (MAIN, STEPS) or row.phase is None or row.stack.activity is Activity.COMPILING:
        return False
    return row.phase == PHASES[BACKWARD] or row.stack.is_in_generated_code
