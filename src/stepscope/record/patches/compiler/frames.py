"""Tells the listener what Dynamo does with each function: compiles, recompiles, graph breaks and fallbacks."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from traceback import FrameSummary
from types import CodeType, ModuleType
from typing import Any, TypeVar

from stepscope.format.notes import BACKWARD_PASS, CUDA_GRAPH, LIMIT_REACHED, CompilationKind, CompilationNote, Frame
from stepscope.format.privacy import safe_reason
from stepscope.record.patches.compiler.caches import CacheWatch
from stepscope.record.patches.compiler.places import calling_line, line_of, place
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.torch_private import Function, hide_from_dynamo, wrap
from stepscope.record.system.imports import when_imported
from stepscope.record.system.signals import is_from_handler

_Result = TypeVar("_Result")
_LATER_WORK = {"LAZY_BACKWARD": BACKWARD_PASS, "CUDAGRAPH_RECORDING": CUDA_GRAPH}
_COMPILE_ID = re.compile(r"^\S*\d+/\d+: ")
_LOCAL = re.compile(r"\bL\['(\w+)'\]")
_LIMIT = re.compile("recompile.limit|cache_size_limit")


@dataclass
class Attempt:
    """What becomes known while the compiler is at work on one function."""

    frame: Frame | None
    start_ns: int = field(default_factory=time.time_ns)
    cache: CacheWatch = field(default_factory=CacheWatch)
    guard: str | None = None  # The one that failed, for a recompile.
    breaks: list[tuple[Frame | None, str]] = field(default_factory=list)
    last_refusal: tuple[Frame | None, str] | None = None
    has_graph: bool = False
    is_over_limit: bool = False
    is_skipped: bool = False  # The function runs as it is.


attempts: list[Attempt] = []  # Dynamo holds a lock, so they nest.
_functions: dict[str, Frame | None] = {}  # By the compiler's own id, for work that it puts off.


def looking_on(look: Callable[..., _Result], *args: Any) -> _Result | None:
    """A private name that has changed costs one warning."""
    try:
        return look(*args)
    except Exception as error:
        if is_from_handler(error):
            raise
        if (listener := hook_state.listener) is not None:
            listener.cannot_follow_compiler(error)
        return None


def patch_frames() -> None:
    when_imported("torch._dynamo.convert_frame", _watch_frames)
    when_imported("torch._dynamo.exc", _watch_refusals)
    when_imported("torch._dynamo.output_graph", _watch_breaks)
    when_imported("torch._dynamo.callback", _watch_later_work)


def break_of(output: Any) -> tuple[Frame | None, str] | None:
    """The line and the reason, where a graph break ended this graph of Dynamo's."""
    reason = getattr(output, "compile_subgraph_reason", None)
    if reason is None or not reason.graph_break:
        return None
    if reason.reason == "step_unsupported" and attempts and attempts[-1].last_refusal:
        return attempts[-1].last_refusal
    text = "Data-dependent branching" if reason.reason.startswith("generic_jump") else safe_reason(reason.reason)
    return _line_in(reason.user_stack), text


def _watch_frames(module: ModuleType) -> None:
    # An older Dynamo finds the reason, and looks at its limit, before it begins.
    guards: list[str] = []
    recompiled: list[CodeType] = []

    def timing(compile_frame: Function) -> Function:
        @functools.wraps(compile_frame)
        def attempt(code: CodeType, /, *args: Any, **keywords: Any) -> Any:
            frame = _functions[str(keywords.get("compile_id"))] = _frame_of(code)
            with _attempting(frame) as current:
                current.guard = guards.pop() if guards else None
                result = compile_frame(code, *args, **keywords)
                current.is_skipped = getattr(result, "guarded_code", result) is None
                return result

        return attempt

    def noting(explain: Function) -> Function:
        def tell(*args: Any, **keywords: Any) -> Any:
            reasons = explain(*args, **keywords)
            first = reasons if isinstance(reasons, str) else next(iter(reasons or ()), "")
            guard = safe_reason(_LOCAL.sub(r"\1", _COMPILE_ID.sub("", str(first)))) or "no guard is named"
            if attempts:
                attempts[-1].guard = guard
            else:
                guards[:], recompiled[:] = [guard], [args[1].f_code]
            return reasons

        return tell

    def giving_up(exceeds_limit: Function) -> Function:
        def tell(*args: Any, **keywords: Any) -> Any:
            answer = exceeds_limit(*args, **keywords)
            if guards and answer[0]:
                with _attempting(_frame_of(recompiled[0])) as current:
                    current.guard, current.is_over_limit = guards.pop(), True
            return answer

        return tell

    wrap(module, "_compile", timing)
    wrap(module, "exceeds_cache_size_limit", giving_up)
    for name in ("get_and_maybe_log_recompilation_reasons", "get_and_maybe_log_recompilation_reason"):
        wrap(module, name, noting)


def _watch_refusals(module: ModuleType) -> None:
    def noting(initialise: Function) -> Function:
        def tell(error: Exception, /, *args: Any, **keywords: Any) -> None:
            initialise(error, *args, **keywords)
            if attempts:
                attempts[-1].last_refusal = looking_on(_refusal, error)

        return tell

    wrap(module.Unsupported, "__init__", noting)


def _watch_breaks(module: ModuleType) -> None:
    def noting(end_graph: Function) -> Function:
        @functools.wraps(end_graph)
        def tell(output: Any, /, *args: Any, **keywords: Any) -> Any:
            result = end_graph(output, *args, **keywords)
            if attempts and (found := looking_on(break_of, output)):
                attempts[-1].breaks.append(found)
            return result

        return tell

    wrap(module.OutputGraph, "compile_subgraph", noting)


def _watch_later_work(module: ModuleType) -> None:
    """Callbacks that are registered with Dynamo would not outlive `torch.compiler.reset()`."""

    def timing(install_callbacks: Function) -> Function:
        @contextmanager
        def timed(trigger: Any, compile_id: str) -> Iterator[None]:
            with (
                _attempting(_functions.get(compile_id), _LATER_WORK[trigger.name]),
                install_callbacks(trigger, compile_id),
            ):
                yield

        def install(*args: Any) -> Any:
            return (timed if args and getattr(args[0], "name", None) in _LATER_WORK else install_callbacks)(*args)

        hide_from_dynamo(install, with_callees=True)
        return install

    wrap(getattr(module, "callback_handler", None), "install_callbacks", timing)


@contextmanager
def _attempting(frame: Frame | None, later_work: str | None = None) -> Iterator[Attempt]:
    attempt, is_outermost, listener = Attempt(frame), not attempts, hook_state.listener
    attempts.append(attempt)
    if is_outermost:
        hook_state.set_compiling(True)
        if listener is not None:
            listener.compiling(True, later_work is None)
    error = None
    try:
        yield attempt
    except BaseException as raised:
        error = raised
        raise
    finally:
        attempts[:] = [each for each in attempts if each is not attempt]
        if not attempts:
            hook_state.set_compiling(False)
        if is_outermost and listener is not None and listener is hook_state.listener:
            listener.compiling(False, False)
            listener.compiled(looking_on(list, _notes(attempt, later_work, error)) or [])
        del error  # Its traceback holds this frame, and the program's tensors.


def _notes(attempt: Attempt, later_work: str | None, error: BaseException | None) -> Iterator[CompilationNote]:
    def note(kind: CompilationKind, frame: Frame | None, reason: str | None) -> CompilationNote:
        is_timed = kind != "graph_break"
        return CompilationNote(
            note="compilation",
            kind=kind,
            start_ns=attempt.start_ns,
            duration_us=(time.time_ns() - attempt.start_ns) / 1000 if is_timed else None,
            frame=frame,
            reason=reason,
            cache=attempt.cache.result() if is_timed else None,
            keys=attempt.cache.missed_keys() if is_timed else [],
        )

    yield from (note("graph_break", *found) for found in attempt.breaks)
    is_refusal = type(error).__name__ in ("Unsupported", "UserError")
    if attempt.is_over_limit or (error is not None and _LIMIT.search(str(error).partition("\n")[0])):
        yield note("fallback", attempt.frame, f"{LIMIT_REACHED}: {attempt.guard}")
    elif refusal := _refusal(error) if error and is_refusal else attempt.is_skipped and attempt.last_refusal:
        yield note("graph_break", *refusal)
        yield note("fallback", attempt.frame, "it cannot go on after a graph break, as inside a loop or a `try`")
    elif isinstance(error, Exception):
        yield note("fallback", attempt.frame, f"compiling failed with {type(error).__name__}")
    elif attempt.guard:
        yield note("recompile", attempt.frame, attempt.guard)
    elif attempt.has_graph or attempt.breaks or later_work:
        yield note("compile", attempt.frame, later_work)


def _frame_of(code: CodeType) -> Frame | None:
    return line_of([place(code.co_filename, code.co_firstlineno, code.co_name)]) or calling_line()


def _refusal(error: BaseException) -> tuple[Frame | None, str]:
    return _line_in(getattr(error, "real_stack", None) or ()), safe_reason(str(getattr(error, "msg", error)))


def _line_in(stack: Iterable[FrameSummary]) -> Frame | None:
    return line_of([place(each.filename, each.lineno or 0, each.name) for each in stack]) or calling_line()
