"""A look at the variables of a running function."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def variables_of(frame: FrameType) -> Iterator[Mapping[str, Any]]:
    names = frame.f_locals
    try:
        yield names
    finally:
        # Before Python 3.13 this is a copy that the frame keeps, with its tensors. It must stay whole for a debugger,
        # and for a function that has called `locals()`.
        is_ours = "locals" not in frame.f_code.co_names and "vars" not in frame.f_code.co_names
        if type(names) is dict and is_ours and sys.gettrace() is None and sys.getprofile() is None:
            for name in frame.f_code.co_varnames:
                names.pop(name, None)
