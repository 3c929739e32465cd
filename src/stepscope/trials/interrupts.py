"""Ctrl-C and SIGTERM, taken only where it is safe.

Raised at any line, an interrupt could drop a warden that has just started. Nothing would dismiss it, and the shield
would wait for it for ever.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_received: list[int] = []  # A handler may interrupt another, so it takes no lock.


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Either signal becomes a KeyboardInterrupt at the next `raise_if_interrupted`, or as the block ends."""
    heard = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, lambda received, _: _received.append(received)) for number in heard}
    try:
        yield
        raise_if_interrupted()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _received.clear()


def raise_if_interrupted() -> None:
    """On any thread."""
    if _received:
        raise KeyboardInterrupt
