"""Keeps an older Dynamo from compiling stepscope. Up to torch 2.6 it skips a function, but not what that calls."""

from types import CodeType, ModuleType
from typing import Any

from stepscope.record.patches.torch_private import Function, can_hide_callees, wrap
from stepscope.record.system.imports import when_imported
from stepscope.record.system.whose import OUR_FOLDER


def patch_skipping() -> None:
    def skipping_ours(is_skipped: Function) -> Function:
        def check(thing: Any, /, *args: Any, **keywords: Any) -> Any:
            # It asks with a code object about a frame that is about to run, and with a function about inlining.
            is_ours = isinstance(thing, CodeType) and thing.co_filename.startswith(OUR_FOLDER)
            return (is_ours and not args and not keywords) or is_skipped(thing, *args, **keywords)

        return check

    def watch(module: ModuleType) -> None:
        wrap(module, "check", skipping_ours)

    if not can_hide_callees:
        when_imported("torch._dynamo.trace_rules", watch)
