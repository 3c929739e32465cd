"""Reads the graph that Inductor generated code for, from the text that its cache keeps."""

import re
from typing import NamedTuple

from stepscope.format.compiled import INPUT
from stepscope.record.patches.compiler.traced_graph import elements_of

_ARGUMENT = re.compile(r'(\w+)(?:: "([^"]*)")?')
_STATEMENT = re.compile(r'(\w+)(?:: "([^"]*)")? = (.*?)(?:;  [\w =]* = None)?')
_CALLEE = re.compile(r"(?:torch\.ops\.\w+\.(\w+)[\w.]*|[\w.]*?(\w+))\(")
_NAME = re.compile(r"(?<![\w.'])[A-Za-z_]\w*(?![\w.(]| = )")
_SIZES = re.compile(r"\w+\[(.*?)\]")


class LoweredNode(NamedTuple):
    name: str  # Empty for an argument that is a number.
    operator: str
    inputs: list[int]
    elements: int
    text: str  # Of its innermost line, as that read when the cache was filled.


def read_graph(text: str) -> tuple[list[LoweredNode], list[int]]:
    """Its nodes, of which the first are its arguments, and the node of each result or -1."""
    lines = (line.strip() for line in text.splitlines())
    head = next(line for line in lines if line.startswith("def forward(self"))
    arguments = _ARGUMENT.findall(head.removeprefix("def forward(self"))
    nodes = [
        LoweredNode("" if kind.startswith("Sym(") else name, INPUT, [], _elements(kind), "") for name, kind in arguments
    ]
    tensors = {node.name: index for index, node in enumerate(nodes) if node.name}
    source = ""
    for line in lines:
        if line.startswith("return "):
            return nodes, [tensors.get(name.strip(), -1) for name in line[7:].strip("()[],").split(",")]
        if line.startswith("#"):
            source = line.partition(", code: ")[2].strip()
        elif (found := _STATEMENT.fullmatch(line)) and not (found[2] or "").startswith("Sym("):
            name, kind, value = found.groups("")
            callee = _CALLEE.match(value)
            inputs = [tensors[each] for each in _NAME.findall(value) if each in tensors]
            tensors[name] = len(nodes)
            nodes.append(
                LoweredNode(name, callee[1] or callee[2] if callee else "getitem", inputs, _elements(kind), source)
            )
    raise ValueError("The graph has no end.")


def _elements(kind: str) -> int:
    """Of a type such as `f32[8, 128][128, 1]cpu`."""
    found = _SIZES.match(kind)
    return elements_of(found[1].split(", ")) if found else 0
