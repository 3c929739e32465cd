"""What was traced, and what that did to its steps."""

from stepscope.render.words.view import View
from stepscope.text import counted, percent

_WINDOW_STEPS = 5


def about_tracing(view: View) -> str | None:
    if (summary := view.summary) is None:
        return None
    if not summary.traced_steps:
        return (
            None if any("--skip" in warning for warning in view.tables.warnings) else why_untraced(view, summary.steps)
        )
    if summary.tracing_slowdown is not None:
        change = summary.tracing_slowdown - 1
        effect = f"{percent(change)} slower" if change >= 0.005 else "no slower"
        return f"Layers and operators are from {counted(summary.traced_steps, 'traced step')}, which ran {effect}."
    has_clock = view.steps(view.rank).counters
    return "Too few steps ran untraced to tell how much tracing slowed them." if has_clock else None


def why_untraced(view: View, steps: int) -> str:
    log = view.steps(view.rank)
    if log.traced[log.in_stage(view.stage or "")].any():
        return "The run holds no window of the traced steps, so there are no layers or operators."
    line = "No step was traced, so there are no layers or operators."
    if view.about.status == "running":
        return f"{line} `stepscope capture` traces some now."
    if any(row.traced_steps for row in view.tables.stages if row.stage == view.stage):
        return f"{line} Other ranks were: choose them with `stepscope run --ranks`."
    skip = min(steps // 2, _WINDOW_STEPS)
    return f"{line} `stepscope run --skip {skip} --steps {min(steps - skip, _WINDOW_STEPS)}` would trace some."
