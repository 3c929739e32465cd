"""The threads of this process, with ours, which `threading` does not list."""

import gc
import sys
from traceback import walk_stack


def thread_stacks():
    """Each thread's frames, innermost first. The collector is off for the reason that `places_of` gives."""
    gc.disable()
    try:
        return [[frame for frame, _ in walk_stack(top)] for top in sys._current_frames().values()]
    finally:
        gc.enable()
