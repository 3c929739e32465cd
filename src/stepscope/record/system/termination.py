"""Saves the run when SIGTERM would end the process at once, and then lets it."""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stepscope.record.system.signals import get_handler, is_main_thread, set_handler

_PATIENCE_S, _PATIENCE_FOR_SAVING_S = 2.0, 25.0  # torchrun and SLURM kill outright after 30 s.


class Termination:
    """Our handler stands in for the default action, and the program sees only that.

    A handler of the program's that chains to the one before it, or puts that back, so does what it does without us.
    """

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._is_catching = self._is_handling = False
        self._alarm: tuple[socket.socket, socket.socket] | None = None  # Python writes each signal's number here.
        self._arrived_s: float | None = None

    def catch(self) -> None:
        if self._is_catching or not is_main_thread():
            return
        self._is_catching = True
        _signal.signal, _signal.getsignal = self._set_for_program, self._get_for_program
        if get_handler(signal.SIGTERM) == _signal.SIG_DFL:
            set_handler(signal.SIGTERM, self._terminate)
        alarm = socket.socketpair()
        for end in alarm:
            end.setblocking(False)
        self._alarm = alarm
        if (programs_own := signal.set_wakeup_fd(alarm[1].fileno(), warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(programs_own)

    def release(self) -> None:
        if not self._is_catching or not is_main_thread():
            return
        _signal.signal, _signal.getsignal = set_handler, get_handler
        if get_handler(signal.SIGTERM) == self._terminate:
            set_handler(signal.SIGTERM, _signal.SIG_DFL)
        alarm, self._alarm, self._arrived_s, self._is_catching = self._alarm, None, None, False
        if alarm is not None:
            if (current := signal.set_wakeup_fd(-1)) != alarm[1].fileno():
                signal.set_wakeup_fd(current)
            for end in alarm:
                end.close()

    def hasten(self, last_words: Callable[[], None]) -> None:
        """For the background thread. A main thread stuck outside Python, as in a collective, runs no handler."""
        with suppress(OSError):
            if (alarm := self._alarm) is not None and signal.SIGTERM in alarm[0].recv(4096):
                self._arrived_s = self._arrived_s or time.monotonic()
        patience_s = _PATIENCE_FOR_SAVING_S if self._is_handling else _PATIENCE_S
        if get_handler(signal.SIGTERM) != self._terminate and not self._is_handling:
            self._arrived_s = None
        elif self._arrived_s is not None and time.monotonic() - self._arrived_s > patience_s:
            with suppress(Exception):
                last_words()
            ctypes.CDLL(None).signal(signal.SIGTERM, None)  # Python lets only the main thread restore the default.
            os.kill(os.getpid(), signal.SIGTERM)

    def _set_for_program(self, number: int, handler: Any) -> Any:
        if number != signal.SIGTERM:
            return set_handler(number, handler)
        earlier = set_handler(number, self._terminate if handler == _signal.SIG_DFL else handler)
        # One that has arrived was for the program's handler, which may have put the default back since.
        with suppress(OSError):
            if self._alarm is not None:
                self._alarm[0].recv(4096)
        return self._disguised(earlier)

    def _get_for_program(self, number: int) -> Any:
        return self._disguised(get_handler(number))

    def _disguised(self, handler: Any) -> Any:
        return _signal.SIG_DFL if handler == self._terminate else handler

    def _terminate(self, number: int, _: object) -> None:
        if self._is_handling:
            return
        self._is_handling = True
        try:
            self._save()
        finally:
            set_handler(number, _signal.SIG_DFL)
            os.kill(os.getpid(), number)
            # The first process of a container is deaf to a signal that it does not handle.
            self._is_handling = False
