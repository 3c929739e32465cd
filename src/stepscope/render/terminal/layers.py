"""Each layer's forward and backward time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from stepscope.render.terminal.console import Cell, plain, table, together
from stepscope.render.words.layer_tree import Branch
from stepscope.render.words.layers import in_short, layer_tree, weighs_device
from stepscope.render.words.view import View, share
from stepscope.tables.time import LayerRow, LayerStepRow
from stepscope.text import duration, percent

_WORTH_MARKING = 0.1


def layers(view: View) -> RenderableType | None:
    return _tree(view, f"Layers{view.traced_step}", view.own(view.tables.layers))


def layers_by_step(view: View) -> Iterator[RenderableType | None]:
    if view.options.steps and view.options.layers:
        by_step = defaultdict(list)
        for row in view.own(view.tables.layer_steps):
            by_step[row.step].append(row)
        for step, rows in by_step.items():
            yield _tree(view, f"Layers in step {step}", rows)


def _tree(view: View, title: str, rows: Sequence[LayerRow | LayerStepRow]) -> RenderableType | None:
    if not rows:
        return None
    columns = _columns(view, rows)
    whole = layer_tree(view, rows, [*columns.values()])
    step_us = view.whole([whole.weight]) if isinstance(rows[0], LayerRow) else whole.weight
    (roots, rest), shown = (whole, None) if view.options.layers or view.options.full else in_short(whole)
    lines = [*_lines(roots, shown, None), *((plain(branch.label, "dim"), branch) for branch in rest)]
    cells: list[list[Cell]] = [
        [name, *map(duration, branch.figures), "~" * _is_estimate(branch) + percent(share(branch.weight, step_us))]
        for name, branch in lines
    ]
    note = [Text("~ is partly an estimate: a share of kernels that were fused across layers.", "dim")]
    tree = table([title, *columns, "share"], cells, whole=view.options.full)
    return together([tree, *note * any(_is_estimate(branch) for _, branch in lines)])


def _is_estimate(branch: Branch) -> bool:
    return branch.estimated > _WORTH_MARKING * branch.weight


def _columns(view: View, rows: Sequence[LayerRow | LayerStepRow]) -> dict[str, str]:
    """Headings and fields. With a device, the short report shows the side that bounds the step."""
    host = {"forward": "forward_us", "backward": "backward_us"}
    columns = host
    if any(row.forward_device_us for row in rows):
        host = {"host fwd": "forward_us", "host bwd": "backward_us"}
        device = {"GPU fwd": "forward_device_us", "GPU bwd": "backward_device_us"}
        chosen, other = (device, host) if weighs_device(view, rows) else (host, device)
        columns = other | chosen if view.options.layers or view.options.full else chosen
    columns = columns | {"exposed comm": "exposed_comm_us", "hidden": "hidden_comm_us"}
    return {heading: name for heading, name in columns.items() if any(getattr(row, name) is not None for row in rows)}


def _lines(branches: list[Branch], shown: set[Branch] | None, indent: str | None) -> Iterator[tuple[Text, Branch]]:
    branches = [branch for branch in branches if shown is None or branch in shown]
    for branch in branches:
        own, below = ("", "") if indent is None else ("└ ", "  ") if branch is branches[-1] else ("├ ", "│ ")
        name = Text.assemble(((indent or "") + own, "dim"), plain(branch.label))
        if branch.repeats > 1:
            name.append(f" ×{branch.repeats}", "cyan")  # noqa: RUF001
        if branch.type not in branch.label:
            name.append(plain(f" {branch.type}", "dim"))
        yield name, branch
        yield from _lines(branch.children, shown, (indent or "") + below)
