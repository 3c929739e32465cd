"""Compilations and compiled kernels."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from rich.console import RenderableType
from rich.text import Text

from stepscope.render.terminal.console import Cell, labelled, plain, table, together
from stepscope.render.words.compiling import CACHE, KINDS, a_few, compiling_in_full, compiling_summary
from stepscope.render.words.view import View, share
from stepscope.tables.compiled import CompilationRow, CompiledKernelRow
from stepscope.text import duration, percent

_MOST_EVENTS, _MOST_KERNELS = 12, 10
_NO_DIGITS = str.maketrans("", "", "0123456789.")


def brief(view: View) -> Iterator[RenderableType]:
    if rows := view.of_rank(view.tables.compilations):
        yield labelled("Compiling", [f"{compiling_summary(rows)} `--view compile` lists them."])


def details(view: View) -> Iterator[RenderableType]:
    return filter(None, (_events(view), _kernels(view)))


def compiling(view: View) -> Iterator[RenderableType]:
    if rows := view.of_rank(view.tables.compilations):
        yield Text(compiling_in_full(view, rows))
    elif not view.own(view.tables.compiled_kernels):
        yield Text("This run has no record of torch.compile. `stepscope run` keeps one, where the program compiles.")
    yield from details(view)


def _events(view: View) -> RenderableType | None:
    """Those that differ only in their numbers share an entry."""
    alike = defaultdict(list)
    for index, row in enumerate(view.of_rank(view.tables.compilations)):
        apart = index if view.options.full else (row.reason or "").translate(_NO_DIGITS)
        alike[row.kind, row.stage, row.file, row.line, apart].append(row)
    order = {id(rows): place for place, rows in enumerate(alike.values())}
    dearest = sorted(alike.values(), key=lambda rows: -_cost_us(view, rows))
    shown = sorted(view.first(_MOST_EVENTS, dearest), key=lambda rows: order[id(rows)])
    more = [Text(f"--full shows all {sum(map(len, dearest)):,}.", "dim")] * (len(shown) < len(dearest))
    return together([*(_event(view, rows) for rows in shown), *more])


def _cost_us(view: View, rows: list[CompilationRow]) -> float:
    steps = view.summary.steps if view.summary else 1
    return sum(row.duration_us or 0 for row in rows) + steps * (rows[0].eager_us or 0)


def _event(view: View, rows: list[CompilationRow]) -> RenderableType:
    first, last = rows[0], rows[-1]
    stage = f"{first.stage} " * (first.stage != view.stage)
    when = f"{stage}step {first.step}" if first.step == last.step else f"{stage}steps {first.step} to {last.step}"
    facts = ["outside the steps" if first.step is None else when]
    if first.duration_us is not None:
        facts += [f"{len(rows):,} times"] * (len(rows) > 1) + [duration(sum(row.duration_us or 0 for row in rows))]
    facts += [CACHE[last.cache]] if last.cache in CACHE else []
    facts += [f"{duration(first.eager_us)} of each step runs eagerly for it"] if first.eager_us else []
    source = view.text_of(first.file, first.line) or first.function
    lines: list[Cell] = [f"{_place(view, f'{first.file}:{first.line}')}  {source}"] if first.file else []
    lines += [last.reason] if last.reason else []
    return labelled(KINDS[first.kind], [*lines, plain(", ".join(facts), "dim")], width=13)


def _kernels(view: View) -> RenderableType | None:
    rows = view.own(view.tables.compiled_kernels)
    whole_us, cells = view.whole(row.per_step_us or 0 for row in rows), list[list[Cell]]()
    for row in view.first(_MOST_KERNELS, rows):
        direction = "backward" if row.is_backward else "forward"
        cells.append(
            [_kernel(view, row), direction, duration(row.per_step_us), percent(share(row.per_step_us, whole_us))]
        )
    return table(["Compiled kernels", "pass", "a step", "share"], cells, whole=view.options.full) if rows else None


def _kernel(view: View, row: CompiledKernelRow) -> Text:
    lines = [_place(view, line) for line in (row.lines or "").split(", ") if line]
    layers = a_few((row.layers or "no layer").split(", "), view)
    made_of = "  ".join(filter(None, (a_few((row.operators or "").split(", "), view), a_few(lines, view), row.name)))
    return Text("\n").join([plain(layers), plain(f"  {made_of}", "dim")])


def _place(view: View, line: str) -> str:
    return line if view.options.full else PurePath(line).name
