"""What ran, how much of it was steps, how long a step takes, and what bounds it."""

from collections import Counter

import numpy as np

from stepscope.format.samples import BETWEEN_STEPS, PROFILER, SHUTDOWN, STARTUP, STEPS
from stepscope.format.step_log import STEADY
from stepscope.render.words.phrase import Phrase
from stepscope.render.words.view import View
from stepscope.tables.time import StageRow
from stepscope.text import counted, duration, percent

WORTH_A_ROW, _WORTH_NAMING = 0.005, 0.1  # Of the job.
_PART_NAMES = {
    STARTUP: "start-up",
    STEPS: "steps",
    BETWEEN_STEPS: "between steps",
    SHUTDOWN: "shutdown",
    PROFILER: "profiler",
}
_ENDINGS = {
    "running": "still running",
    "exception": "ended by an exception",
    "signal": "ended by a signal",
    "died": "died",
}
_STEPS_FOR_A_SPREAD, _RECENT_STEPS = 3, 20
_MEAN_WORTH_SHOWING = 0.05  # Its distance from the median.


def part_name(part: str, stage: str | None = None) -> str:
    return f"{stage} steps" if stage else _PART_NAMES[part]


def what_ran(view: View) -> list[str]:
    about, summary = view.about, view.summary
    devices = [row.name for row in view.of_rank(view.tables.devices)]
    facts = [
        f"rank {view.rank}" if view.rank or view.has_many_ranks else None,
        summary and f"{summary.stage}, {counted(summary.steps, 'step')} in {duration(summary.total_us)}",
        next(filter(None, [*devices, about.device, about.cpu]), None),
        _ENDINGS.get(about.status or ""),
    ]
    return [fact for fact in facts if fact]


def whole_job(view: View) -> Phrase:
    """Such as "Of 41 min, 12 min were steps"."""
    if not (whole_us := view.job_us):
        return []
    by_part, by_activity = Counter[str](), Counter[str]()
    for row in view.of_rank(view.tables.job):
        by_part.update({row.part: row.total_us or 0})
    for each in view.of_rank(view.tables.activities):
        by_activity.update({each.activity: each.total_us})
    steps_us = by_part.pop(STEPS, 0)
    others = [f"{part_name(part)} {duration(us)}" for part, us in by_part.most_common() if us > WORTH_A_ROW * whole_us]
    named = [f"{name} {duration(us)}" for name, us in by_activity.most_common() if us > _WORTH_NAMING * whole_us]
    return [
        (f"Of {duration(whole_us)}, ", ""),
        (f"{duration(steps_us)} were steps", "strong"),
        (f" ({percent(steps_us / whole_us)}).", ""),
        (f" The rest: {', '.join(others)}." if others else "", "faint"),
        (f" That includes {', '.join(named)}." if named else "", "faint"),
    ]


def a_step(summary: StageRow) -> Phrase:
    spread = []
    if summary.baseline_steps >= _STEPS_FOR_A_SPREAD:
        spread.append(span(summary.p10_us, summary.p90_us))
    if abs(summary.mean_us - summary.median_us) > _MEAN_WORTH_SHOWING * summary.median_us:
        spread.append(f"mean {duration(summary.mean_us)}")
    rest = f" ({', '.join(spread)})" * bool(spread) + _rates(summary.samples_per_second, summary.tokens_per_second)
    return [("A step takes ", ""), (duration(summary.median_us), "strong"), (rest, "")]


def its_bound(summary: StageRow) -> str | None:
    return summary.bound_by and f"bound by {'the ' * (summary.bound_by in ('device', 'pipeline'))}{summary.bound_by}"


def right_now(view: View) -> Phrase:
    if view.summary is None or view.about.status != "running" or view.tables.hangs:
        return []
    steps = view.steps(view.rank)
    recent = steps.in_stage(view.summary.stage) & (steps.kind == STEADY) & ~steps.traced
    recent &= np.cumsum(recent[::-1])[::-1] <= _RECENT_STEPS
    if not recent.any():
        return []
    step_us, tokens = float(steps.duration_us[recent].mean()), steps.per_second(steps.counter("tokens"), recent)
    line = f"{duration(step_us)} a step{_rates(steps.per_second(steps.samples, recent), tokens)}"
    for row in view.own(view.tables.utilisation):
        pace = tokens / view.summary.tokens_per_second if tokens and view.summary.tokens_per_second else None
        if row.utilisation is not None:
            line += f", MFU {row.utilisation * (pace or view.summary.mean_us / step_us):.1%}"
    return [("Now: ", "strong"), (f"{line}, over the last {counted(recent.sum(), 'step')}.", "")]


def why_no_steps(view: View) -> str:
    tables = view.tables
    if tables.hangs or tables.out_of_memory:
        return ""
    if view.about.status == "running":
        return "No step has ended yet."
    if (
        view.about in tables.ranks
        and view.about.status is None
        and not (tables.operators or tables.devices or tables.job)
    ):
        return "These files hold no steps, and show no collective that a rank waits in."
    if tables.operators or tables.devices:
        return (
            "This trace marks no steps and shows no optimizer, so times are for all of it. To see steps, give "
            "torch.profiler a schedule and call its step(), or record with `stepscope run`."
        )
    by_hand = "the loop inside `with stepscope.profile() as prof:` and end each step with `prof.step()`."
    if view.about.status in _ENDINGS:
        return f"The program was cut short before any step was seen to end. If some did, put {by_hand}"
    return (
        "No step was found: nothing shows a loop that calls an nn.Module or updates with a torch.optim optimizer. "
        f"Put {by_hand}"
    )


def _rates(samples: float | None, tokens: float | None) -> str:
    known = ((rate, name) for rate, name in ((samples, "samples"), (tokens, "tokens")) if rate is not None)
    return "".join(f", {rate:,.0f} {name}/s" if rate >= 100 else f", {rate:.3g} {name}/s" for rate, name in known)


def span(low_us: float, high_us: float) -> str:
    """Such as 9.8 to 12.1 ms."""
    low, high = duration(low_us), duration(high_us)
    return f"{low.removesuffix(' ' + high.split()[-1])} to {high}"
