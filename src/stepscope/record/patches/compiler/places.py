"""Which line to name for something that the compiler saw."""

import re
import sys
from collections.abc import Sequence
from traceback import walk_stack

from stepscope.format.notes import Frame
from stepscope.record.system.whose import is_outside_torch, is_users

RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+$")  # The rest of a function, after a graph break.


def place(file: str, line: int, function: str) -> Frame:
    return Frame(file, line, RESUMED.sub(r"\1", function), is_users(file), False)


def line_of(stack: Sequence[Frame]) -> Frame | None:
    """The innermost line of the user's, or else of a library other than torch."""
    lines = [frame for frame in stack if frame.is_users] or [frame for frame in stack if is_outside_torch(frame.file)]
    return lines[-1] if lines else None


def calling_line() -> Frame | None:
    """The line that called what is being compiled, for a function of torch's own."""
    frames = [
        place(each.f_code.co_filename, line or 0, each.f_code.co_name) for each, line in walk_stack(sys._getframe())
    ]
    return line_of(frames[::-1])
