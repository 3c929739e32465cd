"""The terminal report: the answer first, then where the time goes, then whatever else was measured."""

from collections.abc import Callable
from itertools import chain

from rich.console import RenderableType

from stepscope.render.terminal import compiling, critical_path, device, flops, memory, notes, operators, ranks, stalls
from stepscope.render.terminal.console import Paragraphs, together
from stepscope.render.terminal.failures import hangs, out_of_memory
from stepscope.render.terminal.findings import findings
from stepscope.render.terminal.headline import headline, other_stages
from stepscope.render.terminal.job import job
from stepscope.render.terminal.layers import layers, layers_by_step
from stepscope.render.terminal.lines import brief_lines, lines
from stepscope.render.terminal.phases import each_step, phases
from stepscope.render.words.view import Options, View
from stepscope.tables.catalog import Tables
from stepscope.tables.steps import Steps

__all__ = ["Options", "render"]

# Each gives a few lines under one word in the margin, and tables for `--full`.
_BRIEF_SECTIONS = (compiling, device, critical_path, memory, flops, ranks, stalls)
_VIEWS = {"job": job, "lines": lines, "compile": compiling.compiling}


def render(tables: Tables, steps: Callable[[int], Steps], label: str, options: Options) -> RenderableType:
    view = View.choose(tables, steps, options)
    if options.view is not None:
        return Paragraphs([headline(view, label), *_VIEWS[options.view](view), together(notes.warnings(view))])
    briefs = chain(*(section.brief(view) for section in _BRIEF_SECTIONS), operators.annotations(view))
    details = chain(*(section.details(view) for section in _BRIEF_SECTIONS if options.full))
    return Paragraphs(
        [
            headline(view, label),
            hangs(view),
            out_of_memory(view),
            findings(view),
            phases(view),
            each_step(view),
            brief_lines(view),
            layers(view),
            *layers_by_step(view),
            device.kernels(view),
            operators.operators(view),
            *details,
            together([*briefs, *other_stages(view), *notes.tracing(view), *notes.warnings(view)]),
        ]
    )
