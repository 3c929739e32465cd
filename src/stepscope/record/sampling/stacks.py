"""Python stacks: of this thread, and of another that is busy or stuck."""

import gc
import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from itertools import accumulate, chain, compress, repeat, takewhile
from opcode import opmap
from operator import attrgetter, methodcaller
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Any

from stepscope.format.notes import Frame
from stepscope.record.system.whose import OUR_FOLDER, is_users

_DEEPEST = 200
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_CALL, _PLACE = methodcaller("__call__"), attrgetter("f_code", "f_lasti")
_ENTRY = bytes([opmap["RESUME"], 0]) if "RESUME" in opmap else None
_MOST_STACKS = 20_000
_MOST_KEYS = 50_000


Places = list[Any]  # Of a stack, innermost first: each frame's code, then the offset of its instruction.


def places_of(thread_id: int, *first: Callable[[], object]) -> Places:
    """Reads another thread's stack in one call that runs no bytecode, with the collector off. Empty if it has ended.

    Before Python 3.12, making a frame object can start a collection, whose callbacks let the other thread go on. The
    object then points into a stack that is gone, and the process crashes. No frame outlives this call, either.
    Functions given as `first`, which must run no bytecode themselves, are called before, and their results lead.
    """
    was_collecting: list[bool] = []
    off = chain(map(was_collecting.append, map(_CALL, [gc.isenabled])), map(_CALL, [gc.disable]))
    top = map(dict.get, map(_CALL, [sys._current_frames]), [thread_id])
    top_then_name: Iterable[Any] = chain(top, repeat("f_back"))
    frames = takewhile(bool, accumulate(top_then_name, getattr))
    on = map(_CALL, compress([gc.enable], was_collecting))
    try:
        # A tuple would be half made during a wait, where `gc.get_objects` can find it.
        return list(
            chain(map(_CALL, first), filter(None, off), chain.from_iterable(map(_PLACE, frames)), filter(None, on))
        )
    finally:
        list(on)


class StackTable:
    """Gives each distinct stack a number. Number 0 is the empty stack, which stands for all past the limit."""

    def __init__(self) -> None:
        self.frames: dict[Frame, int] = {}
        self.stacks: dict[tuple[int, ...], int] = {(): 0}
        self._numbering = threading.RLock()
        self._by_key: dict[tuple[int, ...], int] = {}
        self._described: dict[tuple[int, int], tuple[Frame, CodeType]] = {}  # Held, a code keeps its id.

    def number_of_places(self, places: Places, root: CodeType | None = None) -> int:
        """Of the part of a stack that lies below the function `root`."""
        # Hashing a code object and finding a line are slow, so they are left for a stack not seen before.
        codes, offsets = places[::2], places[1::2]
        number = self._by_key.get(key := (*map(id, codes), *offsets))
        if number is None:
            if len(self._by_key) > _MOST_KEYS:
                self._by_key, self._described = {}, {}
            frames = [*map(self._describe, codes, offsets)]
            depth = next((index for index, code in enumerate(codes) if code is root), _DEEPEST)
            # A thread gives up the lock as it enters a function, so the time until then was its caller's.
            is_entering = bool(codes) and codes[0].co_code[offsets[0] : offsets[0] + 2] == _ENTRY
            number = self._by_key[key] = self.number_of(_worth_keeping(frames[is_entering:depth][::-1]))
        return number

    def number_of(self, stack: list[Frame]) -> int:
        if len(self.stacks) >= _MOST_STACKS:
            return self.stacks.get(tuple(self.frames.get(frame, -1) for frame in stack), 0)
        with self._numbering:  # Workers' stacks may come in on another thread.
            numbers = tuple(self.frames.setdefault(frame, len(self.frames)) for frame in stack)
            return self.stacks.setdefault(numbers, len(self.stacks))

    def _describe(self, code: CodeType, offset: int) -> Frame:
        if (key := (id(code), offset)) not in self._described:
            self._described[key] = _describe_place(code, offset), code
        return self._described[key][0]


def _describe_place(code: CodeType, offset: int) -> Frame:
    return describe(code, next((line for _, end, line in code.co_lines() if end > offset and line), None))


def _worth_keeping(stack: list[Frame]) -> list[Frame]:
    """Drops our own frames. Imports and the compiler have stacks without number, of which the top says all."""
    kept: list[Frame] = []
    last_users = max((index for index, frame in enumerate(stack) if frame.is_users), default=-1)
    is_importing = False
    for index, frame in enumerate(stack):
        if frame.file.startswith("<frozen importlib"):
            if not is_importing and index > last_users:
                kept.append(frame)
            is_importing = index > last_users
        elif not frame.file.startswith(OUR_FOLDER):
            kept.append(frame)
            if is_importing or (frame.function == "_compile" and frame.file.endswith("convert_frame.py")):
                break
    return kept


def stack_of(thread_id: int) -> list[Frame]:
    """A thread's stack, outermost first. It is empty where the thread has ended."""
    places = places_of(thread_id)[: 2 * _DEEPEST]
    return [*map(_describe_place, places[::2], places[1::2])][::-1]


def stack_of_error(error: BaseException) -> list[Frame]:
    """From this thread's outermost frame down to where an error that it is handling was raised."""
    below = [describe(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)]
    return stack_of(threading.get_ident()) + below


def users_site() -> str | None:
    """The innermost line of the user's own code that led to this call."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            return str(describe(frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return None


def first_line_of(function: object) -> str | None:
    """Where a function of the user's own begins its work. Else None."""
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    if code is None or not is_users(code.co_filename):
        return None
    lines = (line for *_, line in code.co_lines() if line and line > code.co_firstlineno)
    return str(describe(code, next(lines, None)))


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """Of this thread, innermost first. A frame keeps its tensors alive, so drop these at once."""
    frames: list[FrameType] = []
    while frame is not None and len(frames) < _DEEPEST:
        frames.append(frame)
        frame = frame.f_back
    return frames


def describe(code: CodeType, line: int | None) -> Frame:
    is_generator = bool(code.co_flags & _GENERATOR_FLAGS)
    is_own = is_users(code.co_filename)
    # A library's file holds many layers, and no source to tell them by.
    name = getattr(code, "co_qualname", "forward") if code.co_name == "forward" and not is_own else code.co_name
    return Frame(code.co_filename, line or code.co_firstlineno, name, is_own, is_generator)
