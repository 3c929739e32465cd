"""The FLOPs and bytes of one operator call, from its shapes. A multiply-add is two, as in torch's FlopCounterMode."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple

from stepscope.link.roles import Role

Shape = list[int]


class Cost(NamedTuple):
    flops: float
    bytes: float  # Each operand read once, and each result written once.


class _Call(NamedTuple):
    shapes: list[Shape]
    values: list[str]  # Of the arguments that are not tensors, as Python prints them.
    result: Shape | None  # Of a convolution, where its backward pass shows that.
    gradients: int  # Those of a convolution that are operators inside it.

    def value(self, index: int) -> Any:
        return json.loads(self.values[index].lower())


_Count = tuple[int, int]  # Multiply-adds, and elements moved.


def _product(call: _Call, first: int = 0) -> _Count:
    """Of vectors, matrices or batches of them, after `first` arguments that are only added."""
    left, right = call.shapes[first : first + 2]
    columns = right[-1] if len(right) > 1 else 1
    return prod(left) * columns, sum(map(prod, call.shapes[: first + 2])) + prod(left[:-1]) * columns


def _convolution(call: _Call) -> _Count:
    source, weight = call.shapes[:2]
    if call.result and not call.values:
        return source[0] * prod(call.result[2:]) * prod(weight), prod(source) + prod(weight) + prod(call.result)
    kernel = weight[2:]
    stride, padding, dilation, extra = (_for_each(call.value(index), kernel) for index in (3, 4, 5, 7))
    sizes = zip(source[2:], kernel, stride, padding, dilation, extra, strict=True)
    if call.value(6):  # Transposed.
        points = prod((size - 1) * s - 2 * p + d * (k - 1) + e + 1 for size, k, s, p, d, e in sizes)
        visited, channels = prod(source[2:]), weight[1] * call.value(8)
    else:
        points = prod((size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d, _ in sizes)
        visited, channels = points, weight[0]
    return source[0] * visited * prod(weight), prod(source) + prod(weight) + source[0] * channels * points


def _for_each(values: Shape, kernel: Shape) -> Shape:
    return values * len(kernel) if len(values) == 1 else values


def _convolution_backward(call: _Call) -> _Count:
    gradient, source, weight = call.shapes[:3]
    passes = sum(call.value(10)[:2])  # For the input's gradient, and for the weight's.
    return _gradients(source, gradient, weight, passes, visited=source if call.value(7) else gradient)


def _old_convolution_backward(call: _Call) -> _Count:
    source, gradient, weight = call.shapes[:3]
    if not call.gradients:
        raise LookupError
    return _gradients(source, gradient, weight, call.gradients, visited=gradient)


def _gradients(source: Shape, gradient: Shape, weight: Shape, passes: int, visited: Shape) -> _Count:
    moved = prod(gradient) + passes * (prod(source) + prod(weight))
    return passes * source[0] * prod(visited[2:]) * prod(weight), moved


def convolution_results(details: Iterable[dict[str, Any]]) -> dict[str, Shape]:
    """An old trace has no strides, but a backward call has the result's shape. By input and weight, where all agree."""
    results: dict[str, list[Shape]] = defaultdict(list)
    for detail in details:
        with suppress(LookupError, TypeError, ValueError):
            source, gradient, weight = detail["Input Dims"][:3]
            results[str([source, weight])].append(gradient)
    return {operands: alike[0] for operands, alike in results.items() if alike.count(alike[0]) == len(alike)}


def _attention(call: _Call) -> _Count:
    query, key, value = call.shapes[:3]
    rows = prod(query[:-1])
    return rows * key[-2] * (query[-1] + value[-1]), sum(map(prod, call.shapes[:3])) + rows * value[-1]


def _attention_backward(call: _Call) -> _Count:
    """The scores again, then the gradients of the scores, values, queries and keys."""
    query, key, value = call.shapes[1:4]
    return prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1]), 2 * sum(map(prod, call.shapes[:4]))


def _recurrent_layer(call: _Call, passes: int) -> _Count:
    source, from_input, from_hidden = call.shapes[:3]
    rows, weights = prod(source[:-1]), prod(from_input) + prod(from_hidden)
    return passes * rows * weights, passes * (prod(source) + weights + rows * from_hidden[-1])


_FORMULAS: dict[Role, Callable[[_Call], _Count]] = {
    Role.PRODUCT: _product,
    Role.ADDED_PRODUCT: partial(_product, first=1),
    Role.CONVOLUTION: _convolution,
    Role.CONVOLUTION_BACKWARD: _convolution_backward,
    Role.OLD_CONVOLUTION_BACKWARD: _old_convolution_backward,
    Role.ATTENTION: _attention,
    Role.ATTENTION_BACKWARD: _attention_backward,
    Role.RECURRENT_LAYER: partial(_recurrent_layer, passes=1),
    Role.RECURRENT_LAYER_BACKWARD: partial(_recurrent_layer, passes=2),
}
ARITHMETIC = (*_FORMULAS, Role.UNCOUNTED_ARITHMETIC)  # A sum that holds the last is unknown.
_ELEMENT_BYTES = {"double": 8, "Half": 2, "BFloat16": 2, "Float8": 1, "char": 1}


def cost_of(roles: frozenset[Role], detail: dict[str, Any], results: dict[str, Shape], gradients: int) -> Cost | None:
    """None where the operator's arguments do not tell."""
    try:
        (role,) = roles & _FORMULAS.keys()
        shapes = detail["Input Dims"]
        call = _Call(shapes, detail.get("Concrete Inputs", []), results.get(str(shapes[:2])), gradients)
        if not _is_shaped(call.shapes):
            return None
        multiply_adds, elements = _FORMULAS[role](call)
        element = str(detail.get("Input type", [""])[0])
        width = next((width for kind, width in _ELEMENT_BYTES.items() if kind in element), 4)
        return Cost(2.0 * multiply_adds, float(width * elements))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        return None


def _is_shaped(shapes: list[Shape]) -> bool:
    """A nested tensor's shape is recorded as empty."""
    return bool(shapes[1]) and all(isinstance(size, int) and size >= 0 for shape in shapes[:3] for size in shape)
