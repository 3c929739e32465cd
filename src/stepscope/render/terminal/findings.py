"""What to change, largest saving first."""

import shlex

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from stepscope.format.samples import MAIN
from stepscope.format.step_log import PHASES
from stepscope.link.names import short_name
from stepscope.render.terminal.console import labelled, plain
from stepscope.render.terminal.lines import source_around
from stepscope.render.terminal.view import View, share
from stepscope.tables.device import KernelRow
from stepscope.tables.findings import FindingRow
from stepscope.tables.time import OperatorRow, StageRow
from stepscope.text import counted, duration, percent

_EXPLAINED = 2  # Those after these get one line each.
_LISTED = 5
_MARGIN = 3


def findings(view: View) -> RenderableType | None:
    rows = [row for row in view.tables.findings if view.options.stage is None or row.stage in (view.stage, None)]
    if not rows:
        return None if view.summary is None else _nothing_found(view, view.summary)
    explained = len(view.first(_EXPLAINED, rows))
    parts: list[RenderableType] = [
        _finding(view, number, row, number <= explained) for number, row in enumerate(view.first(_LISTED, rows), 1)
    ]
    if len(rows) > explained:
        parts.append(Text(f"{'':{_MARGIN}}--full explains all {counted(len(rows), 'finding')}.", "dim"))
    return Group(*parts)


def _nothing_found(view: View, summary: StageRow) -> Text:
    looked_at = [f"{counted(summary.steps, 'step')} by phase"] if view.steps(view.rank).counters else []
    looked_at += [f"{counted(summary.traced_steps, 'traced step')} by operator"] if summary.traced_steps else []
    lines = [row for row in view.own(view.tables.lines) if row.process == MAIN and row.file]
    looked_at += ["the whole job by line"] if lines else []
    listed = " and ".join(filter(None, [", ".join(looked_at[:-1]), *looked_at[-1:]]))
    text = Text.assemble(("Nothing worth fixing was found", "green"), f" in {listed or 'its steps'}.")
    phase_us, phase = max((getattr(summary, f"{phase}_us") or 0, phase) for phase in PHASES)
    text.append(f" The largest phase is {phase} ({percent(share(phase_us, summary.mean_us))})")
    work: list[KernelRow | OperatorRow] = [*view.own(view.tables.kernels)] or [*view.own(view.tables.operators)]
    if dearest := max(work, key=lambda row: row.per_step_us or 0, default=None):
        text.append(plain(f", and the most time goes to {short_name(dearest.name)}"))
    return text.append(".")


def _finding(view: View, number: int, row: FindingRow, explained: bool) -> RenderableType:
    title = plain(row.title, "bold")
    lines = [title]
    if row.run_saving_us is not None:
        title.append(": ").append(f"saves {duration(row.run_saving_us)} of the run", "bold green")
        if explained:
            lines.append(plain(_how_much(view, row), "green"))
    if row.stage not in (view.stage, None) and not (explained and row.saving_low is not None):
        title.append(plain(f" ({row.stage})"))
    if not explained:
        return labelled(f"{number}.", lines, _MARGIN + (number > 9))
    place = [
        row.where,
        f"{row.file}:{row.line}" if row.file and (row.layer is not None or row.id == "straggler") else None,
    ]
    lines += [plain(", at ".join(filter(None, place)), "cyan")] if row.where else []
    words = [plain(row.evidence), Text.assemble(("Fix: ", "bold"), plain(row.fix.replace("`", "")))]
    if row.trial:
        stage = f" --stage {shlex.quote(row.stage)}" if row.stage not in ("train", None) and row.stage else ""
        words.append(Text.assemble(("Try: ", "bold"), plain(f"stepscope tune --only {row.trial}{stage} PROGRAM")))
    source = (
        source_around(view, row.file, row.line, row.rank)
        if row.file and row.line and (number == 1 or view.options.full)
        else []
    )
    margin = _MARGIN + (number > 9)
    code = [Padding(Text("\n", no_wrap=True, overflow="ellipsis").join(source), (0, 0, 0, margin))] if source else []
    return Group(labelled(f"{number}.", lines, margin), *code, labelled("", words, margin))


def _how_much(view: View, row: FindingRow) -> str:
    if row.saving_low is not None:
        likely = f"{row.saving_low * 100:.0f} to {percent(row.saving_high)}"
        return f"That is {percent(row.saving_fraction)} of each {row.stage} step ({likely})."
    job_us = sum(each.total_us or 0 for each in view.tables.job if each.rank == row.rank)
    middle, low, high = (share(us, job_us) for us in (row.run_saving_us, row.run_saving_low_us, row.run_saving_high_us))
    return f"That is {percent(middle)} of the job ({percent(low).removesuffix('%')} to {percent(high)})."
