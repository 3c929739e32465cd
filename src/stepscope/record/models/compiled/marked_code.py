"""A copy of Inductor's generated function with a span around each launch. Its statements are otherwise the same."""

import ast
import re
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from stepscope.format.compiled import Launch
from stepscope.format.window import LAUNCH_PREFIX, label

SPANS = "_stepscope_spans"  # A global of the copy. It takes the arguments, and gives what opens a span.
_SPAN = "_stepscope_span"
_BUFFER = re.compile(r"buf(\d+)")
_NUMBER = re.compile(r"p?[su]\d+|\w+_(size|stride)")
_HELPER = re.compile(
    r"_?(assert|empty_|reinterpret|alloc_|get_raw|copy_|check_|args\.)|.*(set_device|\.size|\.stride|_offset)$"
)
_OPERATOR = re.compile(r"(?:extern_kernels|aten|inductor_ops|torch\.ops\.\w+)\.(\w+)")


class Marked(NamedTuple):
    code: CodeType
    launches: list[Launch]
    returned: list[int]


def marked(source: str, original: CodeType, inputs: list[str], first_buffer: int) -> Marked:
    """Buffers are numbered as the format has it: tensor inputs by their place, and the rest from `first_buffer` on."""
    tree = ast.parse(source)
    outer = (*tree.body, *(member for each in tree.body if isinstance(each, ast.ClassDef) for member in each.body))
    (function,) = (each for each in outer if isinstance(each, ast.FunctionDef) and each.name == original.co_name)
    marker = _Marker(inputs, first_buffer)
    function.body = [_within(f"{SPANS}(args) as {_SPAN}", marker.mark(function.body))]
    module = compile(ast.Module([function], []), original.co_filename, "exec", dont_inherit=True)
    (code,) = (each for each in module.co_consts if isinstance(each, CodeType))
    if code.co_firstlineno != original.co_firstlineno or set(code.co_names) != {*original.co_names, SPANS}:
        raise ValueError("The generated code is not what its source says.")
    return Marked(code, marker.launches, marker.returned)


class _Marker:
    def __init__(self, inputs: list[str], first_buffer: int) -> None:
        self.launches: list[Launch] = []
        self.returned: list[int] = []
        self._first_buffer = first_buffer
        self._buffers = {name: [index] for index, name in enumerate(inputs) if name}  # What each variable stands for.
        self._reused: dict[
            str, list[int]
        ] = {}  # The inputs whose memory a buffer has taken over. It may still read them.

    def mark(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """A launch's span also holds the allocations before it, and the frees after it."""
        done: list[ast.stmt] = []
        waiting: list[ast.stmt] = []
        is_after_launch = False
        for statement, following in zip(body, [*body[1:], None], strict=True):
            if isinstance(statement, ast.Delete) and is_after_launch:
                done[-1].body.append(statement)  # type: ignore[attr-defined]
                continue
            is_after_launch = False
            if isinstance(statement, ast.With):
                statement.body = self.mark(statement.body)
                done, waiting = [*done, *waiting, statement], []
            elif (launch := self._read(statement, following)) is None:
                waiting.append(statement)
            else:
                is_silent = launch.name.startswith("cpp_")  # Unlike Triton's kernels, it leaves no event of its own.
                work = _within(f"{_SPAN}({launch.name!r})", [statement]) if is_silent else statement
                text = label(LAUNCH_PREFIX, len(self.launches), launch.name)
                done.append(_within(f"{_SPAN}({text!r})", [*waiting, work]))
                self.launches.append(launch)
                waiting, is_after_launch = [], True
        return done + waiting

    def _read(self, statement: ast.stmt, following: ast.stmt | None) -> Launch | None:
        if isinstance(statement, ast.Return) and isinstance(statement.value, ast.Tuple):
            self.returned = [next(self._named_in(each), -1) for each in statement.value.elts]
        if isinstance(statement, ast.If | ast.While):
            return Launch("cond" if isinstance(statement, ast.If) else "while_loop", True, [*self._named_in(statement)])
        if not isinstance(statement, ast.Expr | ast.Assign):
            return None
        value, target = statement.value, statement.targets[0] if isinstance(statement, ast.Assign) else None
        callee = ast.unparse(value.func) if isinstance(value, ast.Call) else None
        if callee is None or _HELPER.match(callee):
            # `buf4 = buf3; del buf3` reuses memory for a new buffer. Without the `del` it is another name.
            is_reuse = isinstance(following, ast.Delete) and following.lineno == statement.lineno
            if isinstance(target, ast.Name) and not _NUMBER.fullmatch(target.id) and (same := [*self._named_in(value)]):
                if is_reuse:
                    self._reused[target.id] = [each for each in same if each < self._first_buffer]
                else:
                    self._buffers[target.id] = same
            return None
        buffers = [*self._named_in(value), *(self._named_in(target) if target else ())]
        if operator := _OPERATOR.match(callee):
            return Launch(operator[1], False, buffers)
        in_place = [each for name in ast.walk(value) for each in self._reused.get(getattr(name, "id", ""), ())]
        return Launch(callee.removesuffix(".run").rpartition(".")[2], True, buffers + in_place)

    def _named_in(self, node: ast.AST) -> Iterator[int]:
        if not isinstance(node, ast.Name):
            for child in ast.iter_child_nodes(node):
                yield from self._named_in(child)
        elif node.id in self._buffers:
            yield from self._buffers[node.id]
        elif found := _BUFFER.fullmatch(node.id):
            yield self._first_buffer + int(found[1])


def _within(manager: str, body: list[ast.stmt]) -> ast.With:
    (block,) = ast.parse(f"with {manager}: pass").body
    assert isinstance(block, ast.With)
    ast.increment_lineno(block, body[0].lineno - 1).body = body
    return block
