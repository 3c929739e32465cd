"""What a window keeps of `torch.compile`: each graph as Dynamo traced it, and as Inductor lowered it and wrote it out.

Only the first knows the layers, and only the last runs. The compiler's cache keeps no tie between them, so a reader
works that out.
"""

from typing import NamedTuple, TypedDict

from stepscope.format.notes import Frame

INPUT = "input"  # The operator of a graph's tensor arguments.
REPLAYED = "it is replayed as a CUDA graph"  # One reason why launches have no spans.


class Node(NamedTuple):
    """One operation of a graph. Its inputs come before it."""

    operator: str
    inputs: list[int]
    elements: int  # Of its result. A size that varies counts as a fixed one.
    text: int  # The same for all nodes of a window whose innermost line reads the same. -1 with no line.


class TracedGraph(TypedDict):
    nodes: list[Node]
    lines: list[int]  # For each node, into `CompiledNotes["frames"]`, or -1.
    calls: list[int]  # For each node, the innermost call of a module that it is in, or -1.
    callers: list[int]  # For each such call, the one around it, or -1.
    ends_at: Frame | None  # The graph break that ended it.
    is_resumed: bool  # It begins after a graph break.
    unseen: str | None  # Why its launches have no spans.


class Launch(NamedTuple):
    """A statement of generated code that starts work."""

    name: str  # Of a generated kernel, or else of an operator.
    is_generated: bool
    buffers: list[int]  # Those that it names, in order and with any result last. A graph's input is its node.


class GeneratedCode(TypedDict):
    nodes: list[Node]
    names: list[str]  # For each node. Backward knows a saved tensor by its name in forward.
    outputs: list[int]  # Nodes, or -1 for what is no tensor.
    launches: list[Launch]
    returned: list[int]  # Buffers, as for `outputs`. Those past the nodes are numbered in the order of lowering.
    is_backward: bool


class GraphUse(NamedTuple):
    """Blocks that are alike share a graph."""

    graph: int
    layers: list[int]  # For each of the graph's calls of a module, into the window's layers, or -1.


class CodeUse(NamedTuple):
    """DDP cuts a graph into pieces, and pieces that are alike share their code."""

    code: int
    inputs: list[int]  # For each of a forward code's inputs, the traced graph's node, or -1.


class CompiledNotes(TypedDict):
    frames: list[Frame]
    graphs: list[TracedGraph]
    codes: list[GeneratedCode]
    graph_uses: list[GraphUse]
    code_uses: list[CodeUse]
