"""Finds the modules that a run of a graph works on. Dynamo knows each by a path, such as `L['self'].blocks.0`."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch import nn

from stepscope.record.patches.torch_private import hidden_from_dynamo

Step = tuple[bool, Any]  # Whether it is an attribute, and its name or key.
Scopes = Mapping[str, Mapping[str, Any]]  # "L" for a function's variables, and "G" for its globals.
_STEP = re.compile(r"\.([^.\[]+)|\[('[^']*'|-?\d+)\]")
_GETATTR_END = re.compile(r", '([^']*)'\)")
_NO_WAY = (AttributeError, LookupError, TypeError, ValueError)


@hidden_from_dynamo
class ModulePaths:
    """The first module on a path is its root. Other modules of the same kind may be at the roots in a later run."""

    def __init__(self) -> None:
        self._roots: dict[tuple[Step, ...], int] = {}
        self._paths: list[tuple[int, list[Step], type] | None] = []

    def __bool__(self) -> bool:
        return bool(self._roots)

    def add(self, path: str, kind: type, scopes: Scopes) -> None:
        path = _GETATTR_END.sub(r".\1", path.replace("getattr(", ""))
        steps: list[Step] = [(False, path[:1])]
        steps += [(True, name) if name else (False, ast.literal_eval(key)) for name, key in _STEP.findall(path)]
        ends = (end for end in range(2, len(steps) + 1) if _module_at(scopes, steps[:end]) is not None)
        if (end := next(ends, None)) is None:
            self._paths.append(None)
        else:
            self._paths.append((self._roots.setdefault(tuple(steps[:end]), len(self._roots)), steps[end:], kind))

    def roots(self, scopes: Scopes) -> list[nn.Module | None]:
        return [_module_at(scopes, steps) for steps in self._roots]

    def modules(self, roots: Sequence[nn.Module | None]) -> list[nn.Module | None]:
        found = [path and _module_at(roots[path[0]], path[1]) for path in self._paths]
        return [each if path and type(each) is path[2] else None for each, path in zip(found, self._paths, strict=True)]


def _module_at(thing: Any, steps: Sequence[Step]) -> nn.Module | None:
    """Dynamo's guards have just gone the same way."""
    with suppress(*_NO_WAY):
        for is_attribute, key in steps:
            if not is_attribute:
                thing = thing[key]
            elif isinstance(thing, nn.Module) and key in (children := vars(thing)["_modules"]):
                thing = children[key]
            else:
                thing = getattr(thing, key)
        return thing if isinstance(thing, nn.Module) else None
    return None
