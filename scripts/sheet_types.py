"""Prints the page's sheets as TypeScript types, so that `tsc` finds a field that Python no longer sends."""

import importlib
import json
import pkgutil
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from msgspec import Struct

from stepscope.render.page import sheets

PLAIN = {str: "string", int: "number", float: "number", bool: "boolean", NoneType: "null"}
declared: dict[str, type] = {}


def spelled(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return " | ".join(map(json.dumps, arguments))
    inner = [spelled(each) for each in arguments]
    if origin in (Union, UnionType):
        return " | ".join(inner)
    if origin is not None:
        return {list: f"({inner[0]})[]", tuple: f"[{', '.join(inner)}]", dict: f"Record<string, {inner[-1]}>"}[origin]
    return PLAIN.get(hint) or declare(hint)


def declare(struct: type) -> str:
    name = struct.__name__
    if name not in declared:
        declared[name] = struct
        print(
            f"interface {name} {{", *(f"{key}: {spelled(hint)};" for key, hint in get_type_hints(struct).items()), "}"
        )
    assert declared[name] is struct, f"Two classes are named {name}."
    return name


for module in pkgutil.iter_modules(sheets.__path__, f"{sheets.__name__}."):
    for value in vars(importlib.import_module(module.name)).values():
        if isinstance(value, type) and issubclass(value, Struct) and value.__module__ == module.name:
            declare(value)
