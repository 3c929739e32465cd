"""What `torch.compile` did, and the kernels that it made."""

from collections import Counter, defaultdict

from stepscope.render.words.view import View, share
from stepscope.tables.compiled import CompilationRow
from stepscope.text import counted, duration, percent

KINDS = {"compile": "compile", "recompile": "recompile", "graph_break": "graph break", "fallback": "fallback"}
CACHE = {"hit": "from the cache", "miss": "not in the cache", "lost": "not in the cache", "off": "with no cache"}
_MOST_NAMES = 3


def compiling_summary(rows: list[CompilationRow]) -> str:
    kinds = Counter(row.kind for row in rows if row.kind != "graph_break")
    kinds["graph_break"] = len({(row.file, row.line) for row in rows if row.kind == "graph_break"})
    parts = ", ".join(counted(kinds[kind], name) for kind, name in KINDS.items() if kinds[kind])
    return f"{parts}, in {duration(sum(row.duration_us or 0 for row in rows))}."


def compiling_in_full(view: View, rows: list[CompilationRow]) -> str:
    spent = share(sum(row.duration_us or 0 for row in rows), view.job_us)
    return compiling_summary(rows) + (f" That is {percent(spent)} of the job." if spent else "")


def layers_of_kernels(view: View) -> dict[str, str]:
    """By a generated kernel's name, which tells a user little."""
    found: dict[str, list[str]] = defaultdict(list)
    for row in view.own(view.tables.compiled_kernels):
        if row.is_generated and row.layers:
            found[row.name] += row.layers.split(", ")
    return {name: a_few(list(dict.fromkeys(layers)), view) for name, layers in found.items()}


def a_few(names: list[str], view: View) -> str:
    shown = view.first(_MOST_NAMES, names)
    return ", ".join(shown) + f" and {len(names) - len(shown)} more" * (len(names) > len(shown))
