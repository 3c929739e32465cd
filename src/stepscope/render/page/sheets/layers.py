"""A stage's layers as two trees: one of every layer, and one with repeated blocks summed, as in the terminal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct, field

from stepscope.render.page.sheets.scene import Absence, Scene
from stepscope.render.words.layer_tree import Branch, folded
from stepscope.render.words.layers import Tree, in_short, layer_tree, weighs_device
from stepscope.render.words.lines import file_name
from stepscope.render.words.tracing import about_tracing
from stepscope.render.words.view import share
from stepscope.tables.steps import Floats

_TIMES = ("forward_us", "backward_us", "forward_device_us", "backward_device_us")
_FIELDS = (*_TIMES, "calls", "flops", "activation_bytes", "exposed_comm_us", "hidden_comm_us")
_MOST_LAYER_STEPS = 50_000


class LayerNode(Struct, omit_defaults=True):
    """A tree is a list of these, each before its children."""

    model: str | None
    names: list[str]  # Of the layers that it sums.
    path: str
    label: str
    type: str
    depth: int
    share: float | None
    estimated: float | None
    forward_us: float | None = None
    backward_us: float | None = None
    forward_device_us: float | None = None
    backward_device_us: float | None = None
    calls: float | None = None
    flops: float | None = None
    activation_bytes: float | None = None
    exposed_comm_us: float | None = None
    hidden_comm_us: float | None = None
    # The least and the most of both passes in a traced step.
    host_spread: tuple[float, float] | None = None
    device_spread: tuple[float, float] | None = None
    by_step: list[list[float | None]] = field(default_factory=list)  # A list for each of the four times.


class LayerWork(Struct):
    model: str
    layer: str
    kind: str
    name: str
    shapes: str | None
    is_backward: bool
    calls: float
    us: float


class LayerLine(Struct):
    model: str
    layer: str
    file: str
    line: int
    label: str


class LayersSheet(Struct):
    each: list[LayerNode]
    summed: list[LayerNode]  # Empty where that would be the same.
    on_device: bool  # Which side the shares are of.
    steps: list[int]
    stride: int  # The steps are one in so many of those that were traced.
    work: list[LayerWork]
    lines: list[LayerLine]  # The dearest first.
    period: str
    tracing: str | None


def layers_sheet(scene: Scene) -> LayersSheet | Absence:
    tables, rows = scene.tables, scene.own(scene.tables.layers)
    if not any(row.name is not None for row in rows):
        return scene.untraced("layers") or _unnamed(scene)
    tree = layer_tree(scene, rows, _FIELDS)
    each, summed = (_nodes(scene, tree, roots) for roots in (tree.roots, folded(tree.roots)))
    summed = summed if any(len(node.names) > 1 for node in summed) else []
    steps, stride = _add_steps(scene, [*each, *summed])
    work = [
        LayerWork(
            *(row.model, row.layer, row.kind, row.name, row.shapes, row.is_backward),
            *(scene.calls(row.calls), round(scene.time(row.per_step_us, row.self_us), 3)),
        )
        for row in scene.own(tables.layer_work)
    ]
    lines = [
        LayerLine(
            row.model,
            row.layer,
            row.file,
            row.line,
            f"{file_name(row.file)}:{row.line}  {scene.text_of(row.file, row.line)}",
        )
        for row in scene.own(tables.layer_lines)
    ]
    period = scene.period + scene.traced_step
    return LayersSheet(
        each, summed, weighs_device(scene, rows), steps, stride, work, lines, period, about_tracing(scene)
    )


def largest_layers(scene: Scene) -> list[LayerNode]:
    tree = layer_tree(scene, scene.own(scene.tables.layers), _FIELDS)
    short, shown = in_short(tree)
    return _nodes(scene, tree, short.roots, shown, short.rest) if tree.roots else []


def _unnamed(scene: Scene) -> Absence:
    if scene.is_foreign:
        why = "This trace names none. torch.profiler needs `with_stack=True` for them, and stepscope always names them."
        return Absence("No layers here", why, "stepscope run PROGRAM")
    return Absence("No layers here", "No `nn.Module` was called in what was traced of this stage.")


def _nodes(
    scene: Scene, tree: Tree, roots: list[Branch], shown: set[Branch] | None = None, rest: list[Branch] | None = None
) -> list[LayerNode]:
    step_us = scene.whole([tree.weight])

    def walk(branches: list[Branch], above: str, depth: int) -> Iterator[LayerNode]:
        for branch in branches:
            if shown is None or branch in shown or not branch.members:
                names = [name for _, name in branch.members]
                path = f"{above}.{branch.label}".lstrip(".")
                model = branch.members[0][0] if names else None
                shares = share(branch.weight, step_us), share(branch.estimated, branch.weight) or None
                figures: dict[str, Any] = dict(zip(_FIELDS, branch.figures, strict=True))
                yield LayerNode(model, names, path, branch.label, branch.type, depth, *shares, **figures)
                yield from walk(branch.children, path if any(names) else "", depth + 1)

    return list(walk([*roots, *(tree.rest if rest is None else rest)], "", 0))


def _add_steps(scene: Scene, nodes: list[LayerNode]) -> tuple[list[int], int]:
    """The spread counts every traced step, though the page may hold only some."""
    rows = scene.own(scene.tables.layer_steps)
    place = {step: index for index, step in enumerate(sorted({row.step for row in rows}))}
    times: dict[object, Floats] = defaultdict(lambda: np.full((len(_TIMES), len(place)), np.nan))
    for row in rows:
        times[row.model, row.name][:, place[row.step]] = [getattr(row, name) for name in _TIMES]
    stride = -(-len(nodes) * len(place) // _MOST_LAYER_STEPS) or 1
    for node in nodes if rows else ():
        alike = np.array([times[node.model, name] for name in node.names] or [times[None, None]])
        own = np.where(np.isnan(alike).all(axis=0), np.nan, np.nansum(alike, axis=0))
        node.host_spread, node.device_spread = _spread(own[:2]), _spread(own[2:])
        node.by_step = own[:, ::stride].round(3).tolist()
    return list(place)[::stride], stride


def _spread(passes_us: Floats) -> tuple[float, float] | None:
    """Over the steps that have every pass: a trace may begin or end between the two."""
    measured = passes_us[~np.isnan(passes_us).all(axis=1)]
    both_us = measured[:, ~np.isnan(measured).any(axis=0)].sum(axis=0)
    return (float(both_us.min()), float(both_us.max())) if len(measured) and len(both_us) > 1 else None
