"""Which nodes of Inductor's graph each launch computes. Its code names few of them, so the buffers are followed."""

from collections import defaultdict, deque

from stepscope.format.compiled import INPUT, GeneratedCode, Launch
from stepscope.link.compiled.operators import does_work, family_of, hands_on, is_view, template_of

_LOOK_AHEAD = 64  # Among the nodes of one operator, for the one that a launch is of.


def nodes_of_launches(code: GeneratedCode) -> list[list[int]]:
    """A kernel with no nodes of its own, such as the first half of a reduction, has those of the one that it feeds."""
    launches, whole = code["launches"], _whole_operators(code)
    claims = _Claims(code, whole)
    found = [claims.take(index, launch) for index, launch in enumerate(launches)]
    next_user: dict[int, int] = {}
    for index, launch in reversed(list(enumerate(launches))):
        made = [buffer for buffer in launch.buffers if buffer >= len(code["nodes"])]
        if not found[index] and (fed := [next_user[each] for each in made if each in next_user]):
            found[index] = found[min(fed)]
        next_user.update(dict.fromkeys(made, index) if found[index] else {})
    return found


def _whole_operators(code: GeneratedCode) -> dict[int, int]:
    """The node of each launch that runs one operator. Both are in the order in which their buffers were numbered."""
    nodes, waiting = code["nodes"], defaultdict[str, deque[int]](deque)
    for index, node in enumerate(nodes):
        waiting[family_of(node.operator)].append(index)
    found = {}
    for place, launch in sorted(enumerate(code["launches"]), key=lambda pair: max(pair[1].buffers, default=0)):
        queue = waiting[(template_of(launch.name) or "") if launch.is_generated else family_of(launch.name)]
        named = {buffer for buffer in launch.buffers if buffer < len(nodes)}
        for ahead in range(min(len(queue), _LOOK_AHEAD)):
            taken = {source_of(code, each) for each in nodes[queue[ahead]].inputs}
            # A template also reads the inputs of what was fused behind it.
            if (named & taken or not named) if launch.is_generated else named <= taken:
                found[place] = queue[ahead]
                del queue[ahead]
                break
    return found


def source_of(code: GeneratedCode, index: int, through_casts: bool = False) -> int:
    """The node whose result this one is a view of."""
    passes = hands_on if through_casts else is_view
    while (node := code["nodes"][index]).inputs and passes(node.operator):
        index = node.inputs[0]
    return index


class _Claims:
    """A generated kernel gets the nodes that lead up to its buffers, once their inputs are there."""

    def __init__(self, code: GeneratedCode, whole: dict[int, int]) -> None:
        self._nodes, self._whole = code["nodes"], whole
        self._reserved, self._done = set(whole.values()), set[int]()
        self._holds: dict[int, list[int]] = defaultdict(list)  # The nodes that a buffer is known to hold, or to feed.
        for buffer, node in zip(code["returned"], code["outputs"], strict=False):
            if min(buffer, node) >= 0:
                self._holds[buffer].append(node)
        for place, node in whole.items():
            made = [each for each in self._nodes[node].inputs if self._nodes[source_of(code, each)].operator != INPUT]
            buffers = [each for each in code["launches"][place].buffers if each >= len(self._nodes)]
            if len(buffers) > len(made) + 1:  # An input was first copied into another layout.
                made, buffers = self._nodes[node].inputs, code["launches"][place].buffers
            for buffer, held in zip(buffers, made, strict=False):
                self._holds[buffer].append(held)
        users = defaultdict(set)
        for index, each in enumerate(self._nodes):
            if each.operator == "copy_" and each.inputs:  # It changes an input in place.
                self._holds[each.inputs[0]].append(index)
            for source in (source_of(code, taken) for taken in each.inputs if does_work(each)):
                users[source].add(index)
        for source, indices in users.items():
            if self._nodes[source].operator == INPUT and len(indices) == 1:
                self._holds[source] += indices

    def take(self, place: int, launch: Launch) -> list[int]:
        self._done.update(buffer for buffer in launch.buffers if buffer < len(self._nodes))
        own = [self._whole[place]] if place in self._whole else []
        self._done.update(own)
        if own and not launch.is_generated:
            return own
        waiting, reached = [node for buffer in launch.buffers for node in self._holds[buffer]], set()
        while waiting:
            index = waiting.pop()
            if index not in reached and index not in self._done and index not in self._reserved:
                reached.add(index)
                waiting += self._nodes[index].inputs
        for index in sorted(reached):
            node = self._nodes[index]
            if node.operator != INPUT and self._done.issuperset(node.inputs):
                self._done.add(index)
                own += [index] * does_work(node)
        return own
