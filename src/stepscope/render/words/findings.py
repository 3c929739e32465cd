"""What is said around a finding, and where there is none."""

import shlex

from stepscope.format.samples import MAIN
from stepscope.format.step_log import PHASES
from stepscope.link.names import short_name
from stepscope.render.words.phrase import Phrase
from stepscope.render.words.view import View, share
from stepscope.tables.device import KernelRow
from stepscope.tables.findings import FindingRow
from stepscope.tables.time import OperatorRow, StageRow
from stepscope.text import counted, duration, percent


def nothing_found(view: View, summary: StageRow) -> Phrase:
    looked_at = [f"{counted(summary.steps, 'step')} by phase"] if view.steps(view.rank).counters else []
    looked_at += [f"{counted(summary.traced_steps, 'traced step')} by operator"] if summary.traced_steps else []
    lines = [row for row in view.own(view.tables.lines) if row.process == MAIN and row.file]
    looked_at += ["the whole job by line"] if lines else []
    listed = " and ".join(filter(None, [", ".join(looked_at[:-1]), *looked_at[-1:]]))
    phase_us, phase = max((getattr(summary, f"{phase}_us") or 0, phase) for phase in PHASES)
    rest = f" in {listed or 'its steps'}. The largest phase is {phase} ({percent(share(phase_us, summary.mean_us))})"
    work: list[KernelRow | OperatorRow] = [*view.own(view.tables.kernels)] or [*view.own(view.tables.operators)]
    if dearest := max(work, key=lambda row: row.per_step_us or 0, default=None):
        rest += f", and the most time goes to {short_name(dearest.name)}"
    return [("Nothing worth fixing was found", "good"), (f"{rest}.", "")]


def what_it_saves(row: FindingRow) -> str | None:
    return None if row.run_saving_us is None else f"saves {duration(row.run_saving_us)} of the run"


def saved_shares(view: View, row: FindingRow) -> tuple[float | None, float | None, float | None]:
    """The expected, the least and the most: of a step, or outside the steps of the job."""
    if row.saving_low is not None:
        return row.saving_fraction, row.saving_low, row.saving_high
    job_us = sum(each.total_us or 0 for each in view.tables.job if each.rank == row.rank)
    return share(row.run_saving_us, job_us), share(row.run_saving_low_us, job_us), share(row.run_saving_high_us, job_us)


def how_much(view: View, row: FindingRow) -> str:
    middle, low, high = saved_shares(view, row)
    whole = "the job" if row.saving_low is None else f"each {row.stage} step"
    return f"That is {percent(middle)} of {whole} ({percent(low).removesuffix('%')} to {percent(high)})."


def where_it_is(row: FindingRow) -> str | None:
    is_apart = row.file and (row.layer is not None or row.id == "straggler")
    return row.where and row.where + (f", at {row.file}:{row.line}" if is_apart else "")


def how_to_try(row: FindingRow) -> str | None:
    stage = f" --stage {shlex.quote(row.stage)}" if row.stage and row.stage != "train" else ""
    return row.trial and f"stepscope tune --only {row.trial}{stage} PROGRAM"
