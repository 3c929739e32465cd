"""Reads a pickle of plain data, such as torch's flight recorder writes. No name is looked up, and nothing is called."""

import pickletools
from typing import Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_VALUES = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_TAKEN = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}


def plain_data(content: bytes) -> Any:
    """Tuples become lists. Raises ValueError for anything but numbers, text, lists and dicts."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for operation, argument, _ in pickletools.genops(content):
            name = operation.name
            if name in ("BINGET", "LONG_BINGET"):
                stack.append(memo[argument])
            elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name in _VALUES or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            elif name in ("EMPTY_LIST", "EMPTY_DICT"):
                stack.append([] if name == "EMPTY_LIST" else {})
            elif name == "MARK":
                marks.append(len(stack))
            elif name in _TAKEN or name in ("TUPLE", "APPENDS", "SETITEMS"):
                first = len(stack) - _TAKEN[name] if name in _TAKEN else marks.pop()
                items, stack[first:] = stack[first:], []
                _add(name, items, stack)
            elif name not in ("PROTO", "FRAME", "STOP"):
                raise ValueError(f"it holds more than plain data ({name})")
        return stack[-1]
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("it is damaged") from error


def _add(name: str, items: list[Any], stack: list[Any]) -> None:
    if name.startswith("APPEND"):
        stack[-1].extend(items)
    elif name.startswith("SETITEM"):
        stack[-1].update(zip(items[::2], items[1::2], strict=True))
    else:
        stack.append(items)
