"""Waits for the program, and sees that it gets each signal once."""

import os
import signal
import subprocess
from contextlib import suppress

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_WITNESS_WAIT_S = 0.25


def wait_for(child: "subprocess.Popen[bytes]") -> int:
    """Only a signal that a process sent to us alone is passed on. A terminal's, or the whole job's, has reached it."""
    numbers = {getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)}
    if not hasattr(signal, "sigtimedwait"):
        for number in numbers - {signal.SIGINT}:
            signal.signal(number, lambda arrived, _: child.send_signal(arrived))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return child.wait()
    watched = numbers | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    witness = _Witness(mask)
    while child.poll() is None:
        arrived = signal.sigtimedwait(watched, 1)
        if arrived is not None and arrived.si_signo in numbers:
            is_for_all = witness.also_got(arrived.si_signo) and os.getpgid(child.pid) == os.getpgrp()
            if arrived.si_code <= 0 and not is_for_all:
                child.send_signal(arrived.si_signo)
    witness.dismiss()
    while signal.sigtimedwait(watched, 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return child.returncode


class _Witness:
    """An idle process beside the program. A signal does not say who else it was sent to, but this one dies of it."""

    def __init__(self, mask: set[int | signal.Signals]) -> None:
        self._mask = mask
        self._process = self._start()

    def also_got(self, number: int) -> bool:
        if self._process is None:
            return False
        try:
            status = self._process.wait(_WITNESS_WAIT_S)
        except subprocess.TimeoutExpired:
            return False
        self.dismiss()
        self._process = self._start()
        return status == -number

    def dismiss(self) -> None:
        if self._process is not None:
            self._process.communicate()

    def _start(self) -> "subprocess.Popen[bytes] | None":
        # It ends when its input does, so it cannot outlive us.
        with suppress(OSError):
            return subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=self._unblock)
        return None

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
