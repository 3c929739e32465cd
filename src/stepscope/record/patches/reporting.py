"""Tells the listener that a call begins and ends."""

import functools
from collections.abc import Callable
from typing import Any

from stepscope.record.marks import Kind
from stepscope.record.patches.hook_state import Call, hook_state
from stepscope.record.patches.torch_private import Function, Wrap, hide_from_dynamo, is_tracing_code

Args = tuple[Any, ...]
Keywords = dict[str, Any]
# Models that are called inside these are the loop's own, as in an optimizer's closure.
_OPEN_KINDS = ("update", "save", "generate", "schedule")


def reported(kind: Kind, who: object, work: Function, args: Args, keywords: Keywords) -> Any:
    state = hook_state
    listener = state.listener
    if listener is None or state.is_compiling or (token := listener.begins(kind, who)) is None:
        return work(*args, **keywords)
    was_inside = state.in_model_call
    try:
        if kind not in _OPEN_KINDS:
            state.in_model_call, state.skips_modules = True, not state.watches_layers
        if kind == "call":
            listener.fed(who, args[1:], keywords)
        if state.around is None:
            result = work(*args, **keywords)
        else:
            call = tuple.__new__(Call, (kind, who, args, keywords))  # Its own `__new__` is a frame to compile.
            result = state.around(call, functools.partial(work, *args, **keywords))
    except BaseException as error:
        state.in_model_call, state.skips_modules = was_inside, state.listener is None
        if state.listener is listener:
            listener.raised(token, error)
        raise
    state.in_model_call, state.skips_modules = was_inside, state.listener is None
    if state.listener is listener:
        listener.ends(token, result)
    return result


def reporting(kind: Kind, subject: Callable[[Args, Keywords], object] | None = None) -> Wrap:
    """Makes a function's calls marks of this kind. They are of its first argument, unless `subject` picks another."""

    def wrap(work: Function) -> Function:
        @functools.wraps(work)
        def wrapper(*args: Any, **keywords: Any) -> Any:
            if is_tracing_code():
                return work(*args, **keywords)
            return reported(
                kind, subject(args, keywords) if subject else args[0] if args else None, work, args, keywords
            )

        hide_from_dynamo(wrapper, with_callees=False)
        if subject is not None:
            hide_from_dynamo(subject, with_callees=True)
        return wrapper

    return wrap


def followed_by(note: Callable[[Any], None]) -> Wrap:
    """For a function that returns nothing, such as a constructor. `note` is then given its first argument."""

    def wrap(work: Function) -> Function:
        @functools.wraps(work)
        def wrapper(first: Any, /, *args: Any, **keywords: Any) -> None:
            work(first, *args, **keywords)
            if not is_tracing_code():
                note(first)

        hide_from_dynamo(wrapper, with_callees=False)
        return wrapper

    hide_from_dynamo(note, with_callees=True)
    return wrap


hide_from_dynamo(reported, with_callees=False)
