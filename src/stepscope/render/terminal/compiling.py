"""What `torch.compile` did, and the kernels that it made."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from rich.console import RenderableType
from rich.text import Text

from stepscope.render.terminal.console import Cell, labelled, plain, table, together
from stepscope.render.terminal.view import View, share
from stepscope.tables.compiled import CompilationRow, CompiledKernelRow
from stepscope.text import counted, duration, percent

_KINDS = {"compile": "compile", "recompile": "recompile", "graph_break": "graph break", "fallback": "fallback"}
_CACHE = {"hit": "from the cache", "miss": "not in the cache", "lost": "not in the cache", "off": "with no cache"}
_MOST_EVENTS, _MOST_KERNELS, _MOST_NAMES = 12, 10, 3
_NO_DIGITS = str.maketrans("", "", "0123456789.")


def brief(view: View) -> Iterator[RenderableType]:
    if rows := view.of_rank(view.tables.compilations):
        yield labelled("Compiling", [f"{_summary(rows)} `--view compile` lists them."])


def details(view: View) -> Iterator[RenderableType]:
    return filter(None, (_events(view), _kernels(view)))


def compiling(view: View) -> Iterator[RenderableType]:
    if rows := view.of_rank(view.tables.compilations):
        spent = share(sum(row.duration_us or 0 for row in rows), view.job_us)
        yield Text(_summary(rows) + (f" That is {percent(spent)} of the job." if spent else ""))
    elif not view.own(view.tables.compiled_kernels):
        yield Text("This run has no record of torch.compile. `stepscope run` keeps one, where the program compiles.")
    yield from details(view)


def layers_of_kernels(view: View) -> dict[str, str]:
    """By a generated kernel's name, which tells a user little."""
    found: dict[str, list[str]] = defaultdict(list)
    for row in view.own(view.tables.compiled_kernels):
        if row.is_generated and row.layers:
            found[row.name] += row.layers.split(", ")
    return {name: _few(list(dict.fromkeys(layers)), view) for name, layers in found.items()}


def _summary(rows: list[CompilationRow]) -> str:
    kinds = Counter(row.kind for row in rows if row.kind != "graph_break")
    kinds["graph_break"] = len({(row.file, row.line) for row in rows if row.kind == "graph_break"})
    parts = ", ".join(counted(kinds[kind], name) for kind, name in _KINDS.items() if kinds[kind])
    return f"{parts}, in {duration(sum(row.duration_us or 0 for row in rows))}."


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
    facts += [_CACHE[last.cache]] if last.cache in _CACHE else []
    facts += [f"{duration(first.eager_us)} of each step runs eagerly for it"] if first.eager_us else []
    source = view.source.get((first.file or "", first.line or 0), "").strip() or first.function
    lines: list[Cell] = [f"{_place(view, f'{first.file}:{first.line}')}  {source}"] if first.file else []
    lines += [last.reason] if last.reason else []
    return labelled(_KINDS[first.kind], [*lines, plain(", ".join(facts), "dim")], width=13)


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
    layers = _few((row.layers or "no layer").split(", "), view)
    made_of = "  ".join(filter(None, (_few((row.operators or "").split(", "), view), _few(lines, view), row.name)))
    return Text("\n").join([plain(layers), plain(f"  {made_of}", "dim")])


def _place(view: View, line: str) -> str:
    return line if view.options.full else PurePath(line).name


def _few(names: list[str], view: View) -> str:
    shown = view.first(_MOST_NAMES, names)
    return ", ".join(shown) + f" and {len(names) - len(shown)} more" * (len(names) > len(shown))
