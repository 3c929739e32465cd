"""The user's lines for compiled code. A sample shows only the call of a graph, and a window shows what is in it."""

from collections import Counter

from stepscope.analysis.compiled.kernels import kernel_times
from stepscope.format.notes import Frame
from stepscope.link.window import Window


def compiled_ns(window: Window, phase: int, on_device: bool = False) -> Counter[Frame]:
    """In a phase of the whole steps. In backward, a line has the work that its forward made."""
    found: Counter[Frame] = Counter()
    for kernel, (_, host_ns, device_ns) in kernel_times(window, window.in_whole_step & (window.phase == phase)):
        for part in kernel.parts:
            if part.line is not None and part.line.is_users:
                found[part.line] += round(part.share * (device_ns if on_device else host_ns))
    return +found
