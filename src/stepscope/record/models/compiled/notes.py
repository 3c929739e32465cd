"""Writes out the graphs that a window has seen run. Of source code it keeps only which lines read the same."""

import re
from dataclasses import dataclass
from functools import cache

from stepscope.format.compiled import CodeUse, CompiledNotes, GeneratedCode, GraphUse, Node, TracedGraph
from stepscope.format.notes import Frame
from stepscope.record.models.compiled.lowered_graph import LoweredNode
from stepscope.record.models.compiled.marked_code import Marked
from stepscope.record.patches.compiler.places import line_of, place
from stepscope.record.patches.compiler.traced_graph import Graph

_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)\n(?! *File ")(.*)', re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Prepared:
    """A generated function, ready to be traced."""

    nodes: list[LoweredNode]
    outputs: list[int]
    marked: Marked
    is_backward: bool


def compiled_notes(
    graphs: list[Graph], codes: list[Prepared], graph_uses: list[GraphUse], code_uses: list[CodeUse]
) -> CompiledNotes:
    frames: dict[Frame, int] = {}
    texts = {"": -1}

    def number_of(text: str) -> int:
        return texts.setdefault(text, len(texts) - 1)

    @cache
    def line_and_text(stack: str) -> tuple[int, int]:
        found = _FRAME.findall(stack)
        frame = line_of([place(file, int(line), function) for file, line, function, _ in found])
        return frames.setdefault(frame, len(frames)) if frame else -1, number_of(found[-1][3].strip() if found else "")

    traced = [
        TracedGraph(
            nodes=[Node(*node[:3], line_and_text(node.stack)[1]) for node in graph.nodes],
            lines=[line_and_text(node.stack)[0] for node in graph.nodes],
            calls=[node.call for node in graph.nodes],
            callers=graph.callers,
            ends_at=graph.ends_at,
            is_resumed=graph.is_resumed,
            unseen=graph.unseen,
        )
        for graph in graphs
    ]
    written = [
        GeneratedCode(
            nodes=[Node(*node[1:4], number_of(node.text)) for node in code.nodes],
            names=[node.name for node in code.nodes],
            outputs=code.outputs,
            launches=code.marked.launches,
            returned=code.marked.returned,
            is_backward=code.is_backward,
        )
        for code in codes
    ]
    return CompiledNotes(frames=list(frames), graphs=traced, codes=written, graph_uses=graph_uses, code_uses=code_uses)
