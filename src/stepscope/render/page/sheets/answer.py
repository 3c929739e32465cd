"""The terminal's short report, for the page."""

from msgspec import Struct

from stepscope.format.step_log import PHASES
from stepscope.render.page.sheets.job import job_parts
from stepscope.render.page.sheets.layers import LayerNode, largest_layers
from stepscope.render.page.sheets.scene import Part, Place, Scene, parts
from stepscope.render.words.findings import nothing_found
from stepscope.render.words.headline import a_step, its_bound, right_now, what_ran, whole_job, why_no_steps
from stepscope.render.words.layers import weighs_device
from stepscope.render.words.lines import DearLine, dearest_lines
from stepscope.render.words.phrase import Phrase
from stepscope.render.words.stalls import slowdown_sentence, slowdowns_by_window, stall_sentence, worst_stalls
from stepscope.render.words.tracing import about_tracing
from stepscope.render.words.work import Work, kernel_work, operator_work
from stepscope.text import counted, duration

_MOST_ROWS, _MOST_STALLS = 6, 2


class Trouble(Struct):
    words: str
    place: Place


class AnswerSheet(Struct):
    what_ran: list[str]
    whole_job: Phrase
    job_parts: list[Part]
    step: Phrase
    now: Phrase
    phases_of: str | None
    phases: list[Part]
    nothing_found: Phrase
    troubles: list[Trouble]
    lines: list[DearLine]
    layers: list[LayerNode]
    on_device: bool
    kernels: list[Work]
    operators: list[Work]
    period: str
    tracing: str | None


def answer_sheet(scene: Scene) -> AnswerSheet:
    summary = scene.summary
    phases = ((phase, phase, getattr(summary, f"{phase}_us")) for phase in PHASES) if summary else ()
    return AnswerSheet(
        what_ran=what_ran(scene),
        whole_job=whole_job(scene),
        job_parts=job_parts(scene),
        step=_step(scene),
        now=right_now(scene),
        phases_of=f"the mean of {counted(summary.baseline_steps, 'step')}, {duration(summary.mean_us)}"
        if summary
        else None,
        phases=parts(summary.mean_us if summary else 0, *phases),
        nothing_found=nothing_found(scene, summary) if summary and not scene.tables.findings else [],
        troubles=_troubles(scene),
        lines=dearest_lines(scene)[:_MOST_ROWS],
        layers=largest_layers(scene),
        on_device=weighs_device(scene, scene.own(scene.tables.layers)),
        kernels=kernel_work(scene)[:_MOST_ROWS],
        operators=operator_work(scene, scene.own(scene.tables.operators))[:_MOST_ROWS],
        period=scene.period + scene.traced_step,
        tracing=about_tracing(scene),
    )


def _step(scene: Scene) -> Phrase:
    if scene.summary is None:
        has_steps = scene.of_rank(scene.tables.stages)
        return [("This is what the trace holds outside its steps." if has_steps else why_no_steps(scene), "")]
    bound = its_bound(scene.summary)
    return [*a_step(scene.summary), (", " if bound else "", ""), (bound or "", "strong"), (".", "")]


def _troubles(scene: Scene) -> list[Trouble]:
    stalls = worst_stalls(scene)
    found = [
        Trouble(f"Stall: {stall_sentence(scene, row)}.", {"view": "stalls", "stage": row.stage})
        for row in stalls[:_MOST_STALLS]
    ]
    if len(stalls) > len(found):
        found[-1].words += f" The run has {counted(len(stalls), 'stall')} in all."
    slowdowns = list(slowdowns_by_window(scene).values())[-1:]
    return found + [Trouble(f"Slowdown: {slowdown_sentence(scene, rows)}.", {"view": "stalls"}) for rows in slowdowns]
