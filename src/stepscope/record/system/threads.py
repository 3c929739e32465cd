"""Our threads. `threading.enumerate()` does not list them, as a program may join every thread that it lists."""

import _thread
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial


class UnlistedThread:
    def __init__(self, work: Callable[[], None]) -> None:
        self._running = threading.Lock()
        self._running.acquire()
        try:
            with _signals_blocked():
                _thread.start_new_thread(self._run, (work,))
        except RuntimeError:  # The interpreter is shutting down, and the last flush does without us.
            self._running.release()

    def join(self, patience_s: float) -> None:
        if self._running.acquire(timeout=patience_s):
            self._running.release()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            unlist_this_thread()
            self._running.release()


class Repeater:
    """Does some work after each wait, from each `start` until the next `stop`."""

    def __init__(self, work: Callable[[], None], wait_s: Callable[[], float]) -> None:
        self._work, self._wait_s = work, wait_s
        self._wanted = threading.Lock()  # Waiting on a bare lock runs no Python, as waiting on an Event does.
        self._thread: UnlistedThread | None = None

    def start(self) -> None:
        if self._thread is None:
            self._wanted = threading.Lock()  # An earlier thread ends by taking its own.
            self._wanted.acquire()
            self._thread = UnlistedThread(partial(self._repeat, self._wanted))

    def stop(self, patience_s: float = 0) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            self._wanted.release()
            thread.join(patience_s)

    def _repeat(self, wanted: "threading.Lock") -> None:
        while not wanted.acquire(timeout=self._wait_s()):
            self._work()
            unlist_this_thread()


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """A new thread inherits the mask. Without it, a signal that the program blocks to wait for would reach ours."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def unlist_this_thread() -> None:
    """Code that asks for the current thread, as logging does, has had `threading` list it."""
    with suppress(AttributeError):
        threading._active.pop(threading.get_ident(), None)  # type: ignore[attr-defined]
