"""A bar for each phase, and a line for each step."""

import math

import numpy as np
from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from stepscope.format.step_log import KINDS, PHASES, STEADY
from stepscope.render.colours import PHASE_COLOURS
from stepscope.render.terminal.console import Cell, bar, table
from stepscope.render.words.view import View, share
from stepscope.text import duration, percent

_BAR_WIDTH = 40
_HOST_WORTH_SHOWING = 0.02  # How far the host's view of a phase is from the device's, as a share of the step.


def phases(view: View) -> RenderableType | None:
    summary = view.summary
    if summary is None:
        return None
    steps = view.steps(view.rank)
    baseline = steps.baseline(summary.stage)
    felt, host = steps.phases_us[baseline].mean(axis=0), steps.host_phases_us[baseline].mean(axis=0)
    shown = [(name, us, host_us) for name, us, host_us in zip(PHASES, felt, host, strict=True) if not math.isnan(us)]
    shown = [row for row in shown if any(row[1:]) or summary.stage == "train"]
    if len(shown) < 2:
        return None
    with_host = bool((np.abs(felt - host) > _HOST_WORTH_SHOWING * summary.mean_us).any())
    rows: list[list[Cell]] = []
    for name, us, host_us in shown:
        fraction = share(us, summary.mean_us)
        picture = Text.assemble(f"{name:<10}", bar(fraction or 0, _BAR_WIDTH, PHASE_COLOURS[name]))
        rows.append([picture, *[duration(host_us)] * with_host, duration(us), percent(fraction)])
    return table(["Phases", *["on host"] * with_host, "a step", "share"], rows)


def each_step(view: View) -> RenderableType | None:
    """Laid out by hand, as a run can have far more steps than rich's tables can take."""
    if not view.options.steps or view.stage is None:
        return None
    steps = view.steps(view.rank)
    own = steps.in_stage(view.stage)
    times = np.column_stack([steps.duration_us[own], steps.phases_us[own]]).tolist()
    lines = []
    for number, kind, traced, row in zip(steps.step[own], steps.kind[own], steps.traced[own], times, strict=True):
        note = KINDS[kind] if kind != STEADY else "traced" if traced else ""
        cells = "".join(f"{duration(None if math.isnan(us) else us):>10}" for us in row)
        lines.append(Segment(f"{number:<8}{cells}  {note}\n"))
    heading = Text.assemble(("Steps   ", "bold"), ("".join(f"{name:>10}" for name in ("whole", *PHASES)), "dim"))
    return Group(heading, Segments(lines))
