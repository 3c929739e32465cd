"""What is known of the operators in a compiler's graphs, by their names."""

import re
from functools import cache

from stepscope.format.compiled import INPUT, Node

_VIEW = re.compile(
    r"(_unsafe_)?view(_as)?|reshape(_as)?|permute|transpose|t|expand(_as)?|(un)?squeeze|(un)?flatten|slice|select|narrow"
    r"|split(_with_sizes)?|chunk|unbind|as_strided|alias|detach|getitem|getattr|size|sym_\w+|movedim|swapaxes|unfold"
)
# These hand a tensor on, and at most copy it.
_CAST = re.compile(r"convert_element_type|_to_copy|clone|contiguous|to|type(_as)?|float|half|bfloat16|dropout")
_SAME_AS = {
    "linear": "mm",
    "addmm": "mm",
    "bias_addmm": "mm",
    "bmm": "mm",
    "baddbmm": "mm",
    "matmul": "mm",
    "einsum": "mm",
    "inductor_seeds": "randint",
    "truediv": "div",
    "iadd": "add",
    "imul": "mul",
}
_FAMILY = re.compile(r"conv(?=\d|olution|_transpose)|scaled_dot_product|max_pool|avg_pool|embedding")
_NORM = "var_mean mean rsqrt sqrt reciprocal sub add mul div sum pow copy"
_SOFTMAX = "amax sub exp sum div mul fma neg log prepare_softmax_online"
# What the commonest operators are lowered to, in forward or in backward, beside views, casts and themselves.
_LOWERED = {
    "mm": "sum",
    "conv": "sum",
    "embedding": "index_put eq ge lt ne bitwise_and where full unsafe_masked_index_put_accumulate",
    "add": "sum",
    "sub": "sum neg",
    "mul": "sum",
    "div": "sum neg mul",
    "cat": "",
    "relu": "le where full",
    "tanh": "mul sub",
    "sigmoid": "mul sub",
    "gelu": "mul erf add exp tanh sub pow",
    "silu": "sigmoid neg exp add div mul sub full reciprocal",
    "dropout": "inductor_lookup_seed inductor_random gt mul randint",
    "max_pool": "full scatter_add index_put",
    "avg_pool": "mean div",
    "layer_norm": _NORM,
    "batch_norm": _NORM,
    "group_norm": f"{_NORM} neg",
    "rms_norm": _NORM,
    "softmax": _SOFTMAX,
    "log_softmax": _SOFTMAX,
}
_PRODUCT = re.compile(r"(add|b|badd|_scaled_|_int_)?mm|convolution(_backward)?|flex_attention(_backward)?")
# For each element, beside an addition. A judgement, which only shares out the time of one fused kernel.
_COSTS = (
    (_PRODUCT, 100),
    (re.compile(r"inductor_random\w*"), 20),
    (re.compile(r"(exp|log|erf|sin|cos|tan|sigmoid|pow)\w{0,2}|var_mean|index_put|scatter\w*|\w*pool\w*"), 5),
    (re.compile(r"full|scalar_tensor|iota|empty\w*|inductor_lookup_seed"), 0.1),
)


@cache
def is_view(operator: str) -> bool:
    return bool(_VIEW.fullmatch(operator))


@cache
def hands_on(operator: str) -> bool:
    return is_view(operator) or bool(_CAST.fullmatch(operator))


def does_work(node: Node) -> bool:
    return node.operator != INPUT and not is_view(node.operator)


@cache
def family_of(operator: str) -> str:
    """The same for an operator as the program called it, and for the main one that it was lowered to."""
    name = operator.strip("_").removesuffix("_backward")
    return found[0] if (found := _FAMILY.search(name)) else _SAME_AS.get(name, name)


@cache
def may_lower_to(traced: str, lowered: str) -> bool | None:
    """None where we do not know the traced operator."""
    if hands_on(lowered):
        return None
    if (known := _LOWERED.get(family_of(traced), "" if hands_on(traced) else None)) is None:
        return None
    return family_of(lowered) in known.split()


def is_product(operator: str) -> bool:
    return bool(_PRODUCT.fullmatch(operator))


def template_of(kernel: str) -> str | None:
    """The family of the product that a generated kernel is built around, where Triton's name says so."""
    found = (
        re.search(r"(?<=_)(?:(?:add|b|badd)?mm|convolution|flex_attention)(?=_)", kernel) if "_tem_" in kernel else None
    )
    return family_of(found[0]) if found else None


def cost_of(node: Node, nodes: list[Node]) -> float:
    elements = max([node.elements, *(nodes[each].elements for each in node.inputs if node.operator != "embedding"), 1])
    return elements * _cost_of_one(node.operator) if does_work(node) else 0


@cache
def _cost_of_one(operator: str) -> float:
    return next((cost for pattern, cost in _COSTS if pattern.fullmatch(operator)), 1)
