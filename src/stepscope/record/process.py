"""What a process has only one of: its attached recorder, its exit, its forks and its signals."""

import atexit
import functools
import multiprocessing.util
import os
import sys
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Generic, Protocol, TypeVar

from stepscope.format.about import Ending
from stepscope.record.patches.torch_private import hidden_from_dynamo
from stepscope.record.system import signals
from stepscope.record.system.termination import Termination


class Member(Protocol):
    def end_now(self, ending: Ending, error: BaseException | None = None) -> None: ...

    def start_afresh_in_child(self) -> object:
        """Returns what must never be freed."""

    def close_idle_window(self, frame: FrameType | None) -> None: ...


_Member = TypeVar("_Member", bound=Member)


@hidden_from_dynamo
class Process(Generic[_Member]):
    def __init__(self) -> None:
        self.attached: _Member | None = None
        self.unclosed: list[_Member] = []
        self.termination = Termination(functools.partial(self._close_all, "signal"))
        self._left_by_parent: list[object] = []  # To free them would end spans of the parent's tracer.
        self._is_watching = False
        self._error: BaseException | None = None

    def close_at_exit(self, member: _Member) -> None:
        if not self._is_watching:
            self._is_watching = True
            atexit.register(self._close_all)
            # A process of `multiprocessing` ends without running `atexit`.
            multiprocessing.util.register_after_fork(self, Process._close_with_process)
            self._close_with_process()
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=self._after_fork)
        if member not in self.unclosed:
            self.unclosed.append(member)

    def catch_signals(self) -> None:
        self.termination.catch()
        signals.answer_bell(self._answer_bell)

    def ask_to_close_idle_window(self) -> None:
        """From any thread. Only the traced thread can stop its tracer, and it may make no call that we see."""
        signals.ring_bell(self._answer_bell)

    def _answer_bell(self, _: int, frame: FrameType | None) -> None:
        if self.attached is not None:
            self.attached.close_idle_window(frame)

    def _close_with_process(self) -> None:
        if multiprocessing.parent_process() is not None or "--multiprocessing-fork" in sys.orig_argv:
            multiprocessing.util.Finalize(None, self._close_all, exitpriority=100)
            self._note_error_of_run()

    def _note_error_of_run(self) -> None:
        """`multiprocessing` prints the error that ends its process, and keeps it nowhere."""
        run = BaseProcess.run

        @functools.wraps(run)
        def noting(process: BaseProcess) -> None:
            try:
                run(process)
            except BaseException as error:
                # `mp.spawn` turns an error into an exit.
                self._error = (error.__context__ or error) if isinstance(error, SystemExit) and error.code else error
                raise

        BaseProcess.run = noting  # type: ignore[method-assign, assignment]

    def _close_all(self, ending: Ending | None = None) -> None:
        error = self._error or (getattr(sys, "last_value", None) if not hasattr(sys, "ps1") else None)
        for member in reversed(self.unclosed.copy()):
            member.end_now(ending or ending_for(error), error if member is self.attached else None)

    def _after_fork(self) -> None:
        self.termination.release()
        self.unclosed = [member for member in self.unclosed if member is self.attached]
        if self.attached is not None:
            self._left_by_parent.append(self.attached.start_afresh_in_child())


def ending_for(error: BaseException | None) -> Ending:
    if isinstance(error, KeyboardInterrupt):
        return "signal"
    return "finished" if error is None or (isinstance(error, SystemExit) and not error.code) else "exception"
