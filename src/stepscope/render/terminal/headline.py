"""The report's first lines."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from stepscope.render.terminal.console import labelled, plain, spoken
from stepscope.render.words.headline import a_step, its_bound, right_now, what_ran, whole_job, why_no_steps
from stepscope.render.words.view import View
from stepscope.tables.time import StageRow
from stepscope.text import counted, duration

_LINE = 80


def headline(view: View, label: str) -> RenderableType:
    title = Text.assemble(plain(label, "bold"), plain("".join(f" · {fact}" for fact in what_ran(view)), "dim"))
    step = plain(why_no_steps(view)) if view.summary is None else _step(view.summary)
    return Group(*filter(None, [title, spoken(whole_job(view)), step, spoken(right_now(view))]))


def other_stages(view: View) -> Iterator[RenderableType]:
    others = [row for row in view.of_rank(view.tables.stages) if row is not view.summary]
    if others and view.options.stage is None:
        parts = (f"{row.stage} ({counted(row.steps, 'step')}, {duration(row.total_us)} in all)" for row in others)
        yield labelled("Stages", [f"Also {', '.join(parts)}. See --stage."])


def _step(summary: StageRow) -> Text:
    line = spoken(a_step(summary))
    if limit := its_bound(summary):
        line.append(", " if len(line) + len(limit) + 3 <= _LINE else ",\n").append(plain(limit, "bold"))
    return line.append(".")
