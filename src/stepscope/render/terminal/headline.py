"""What ran, how much of it was steps, how long a step takes, and what bounds it."""

from collections.abc import Iterator

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from stepscope.format.step_log import STEADY
from stepscope.render.terminal.console import labelled, plain
from stepscope.render.terminal.job import job_summary
from stepscope.render.terminal.view import View
from stepscope.tables.time import StageRow
from stepscope.text import counted, duration

_LINE = 80
_ENDINGS = {
    "running": "still running",
    "exception": "ended by an exception",
    "signal": "ended by a signal",
    "died": "died",
}
_STEPS_FOR_A_SPREAD, _RECENT_STEPS = 3, 20
_MEAN_WORTH_SHOWING = 0.05  # Its distance from the median.


def headline(view: View, label: str) -> RenderableType:
    step = _no_steps(view) if view.summary is None else _step(view.summary)
    return Group(*filter(None, [_title(view, label), job_summary(view), step, _now(view)]))


def other_stages(view: View) -> Iterator[RenderableType]:
    others = [row for row in view.of_rank(view.tables.stages) if row is not view.summary]
    if others and view.options.stage is None:
        parts = (f"{row.stage} ({counted(row.steps, 'step')}, {duration(row.total_us)} in all)" for row in others)
        yield labelled("Stages", [f"Also {', '.join(parts)}. See --stage."])


def _title(view: View, label: str) -> Text:
    about = next(iter(view.of_rank(view.tables.ranks)), None)
    devices = [row.name for row in view.of_rank(view.tables.devices)]
    facts = [
        f"rank {view.rank}" if view.rank or view.has_many_ranks else None,
        view.summary
        and f"{view.summary.stage}, {counted(view.summary.steps, 'step')} in {duration(view.summary.total_us)}",
        next(filter(None, [*devices, *((about.device, about.cpu) if about else ())]), None),
        about and _ENDINGS.get(about.status or ""),
    ]
    return Text.assemble(plain(label, "bold"), plain("".join(f" · {fact}" for fact in facts if fact), "dim"))


def _step(summary: StageRow) -> Text:
    spread = []
    if summary.baseline_steps >= _STEPS_FOR_A_SPREAD:
        spread.append(span(summary.p10_us, summary.p90_us))
    if abs(summary.mean_us - summary.median_us) > _MEAN_WORTH_SHOWING * summary.median_us:
        spread.append(f"mean {duration(summary.mean_us)}")
    line = Text.assemble("A step takes ", (duration(summary.median_us), "bold"))
    if spread:
        line.append(f" ({', '.join(spread)})")
    line.append(_rates(summary.samples_per_second, summary.tokens_per_second))
    if summary.bound_by is not None:
        limit = f"bound by {'the ' * (summary.bound_by in ('device', 'pipeline'))}{summary.bound_by}"
        line.append(", " if len(line) + len(limit) + 3 <= _LINE else ",\n").append(plain(limit, "bold"))
    return line.append(".")


def _rates(samples: float | None, tokens: float | None) -> str:
    known = ((rate, name) for rate, name in ((samples, "samples"), (tokens, "tokens")) if rate is not None)
    return "".join(f", {rate:,.0f} {name}/s" if rate >= 100 else f", {rate:.3g} {name}/s" for rate, name in known)


def _now(view: View) -> Text | None:
    is_running = any(row.status == "running" for row in view.of_rank(view.tables.ranks))
    if view.summary is None or not is_running or view.tables.hangs:
        return None
    steps = view.steps(view.rank)
    recent = steps.in_stage(view.summary.stage) & (steps.kind == STEADY) & ~steps.traced
    recent &= np.cumsum(recent[::-1])[::-1] <= _RECENT_STEPS
    if not recent.any():
        return None
    step_us, tokens = float(steps.duration_us[recent].mean()), steps.per_second(steps.counter("tokens"), recent)
    line = f"{duration(step_us)} a step{_rates(steps.per_second(steps.samples, recent), tokens)}"
    for row in view.own(view.tables.utilisation):
        pace = tokens / view.summary.tokens_per_second if tokens and view.summary.tokens_per_second else None
        if row.utilisation is not None:
            line += f", MFU {row.utilisation * (pace or view.summary.mean_us / step_us):.1%}"
    return Text.assemble(("Now: ", "bold"), f"{line}, over the last {counted(recent.sum(), 'step')}.")


def span(low_us: float, high_us: float) -> str:
    """Such as 9.8 to 12.1 ms."""
    low, high = duration(low_us), duration(high_us)
    return f"{low.removesuffix(' ' + high.split()[-1])} to {high}"


def _no_steps(view: View) -> Text | None:
    if view.tables.hangs or view.tables.out_of_memory:
        return None
    statuses = [row.status for row in view.of_rank(view.tables.ranks)]
    if "running" in statuses:
        return Text("No step has ended yet.")
    if statuses == [None] and not (view.tables.operators or view.tables.devices or view.tables.job):
        return Text("These files hold no steps, and show no collective that a rank waits in.")
    if view.tables.operators or view.tables.devices:
        return Text(
            "This trace marks no steps and shows no optimizer, so times are for all of it. To see steps, give "
            "torch.profiler a schedule and call its step(), or record with `stepscope run`."
        )
    return Text(
        "No step was found: nothing shows a loop that calls an nn.Module or updates with a torch.optim optimizer. "
        "Put the loop inside `with stepscope.profile() as prof:` and end each step with `prof.step()`."
    )
