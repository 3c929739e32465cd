"""The recorder of one process: all that `profile()`, `stepscope run` and the integrations talk to."""

import functools
import traceback
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from stepscope.format.about import Ending
from stepscope.format.step_log import OTHER
from stepscope.record.directions import Directions
from stepscope.record.listener import Listener
from stepscope.record.marker import Marker
from stepscope.record.marks import Mark
from stepscope.record.observers.group import MakeObserver
from stepscope.record.output.rank_folder import RankFolder
from stepscope.record.patches import torch_private
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.install import install
from stepscope.record.process import Process, ending_for
from stepscope.record.recording import Recording
from stepscope.record.sampling.whole_job import WholeJob, is_interactive
from stepscope.record.settings import Settings
from stepscope.record.steps.clock import Clock
from stepscope.record.system import launcher
from stepscope.record.system.signals import is_from_handler, signals_held
from stepscope.record.tracing.backends import backend_named
from stepscope.record.tracing.options import Tracing

_OUR_FOLDER = str(Path(__file__).parent)


@functools.cache
def _process() -> "Process[Recorder]":
    return Process()


def current() -> "Recorder | None":
    """The recorder that is attached to this process."""
    return _process().attached


class Recorder(Directions):
    """One rank's part of one run. It pickles as a recorder of the same run, which goes on from its folder.

    No method raises for a failure of ours: that becomes one warning, and training goes on.
    """

    _is_closed: bool

    def __init__(
        self,
        settings: Settings,
        tracing: Tracing | None = None,
        owner: str | None = None,
        clock: Clock | None = None,
        job: WholeJob | None = None,
    ) -> None:
        """Raises UsageError for a chosen backend that this build lacks. Writes nothing until there is a step."""
        if (settings.steps or (tracing and tracing.plan)) and (backend := backend_named(settings.backend)):
            backend.check()
        self._owner, self._out = owner or uuid.uuid4().hex, settings.local_out
        self._has_launcher = False  # It is then for the launcher to say that no step was found.
        self._was_attached = False
        self._users = 0
        self._make_parts(settings.named(), tracing or Tracing(), clock or Clock(), job or WholeJob())

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorder, (self.settings, self.tracing, self._owner)

    @property
    def settings(self) -> Settings:
        return self._recording.settings

    @property
    def tracing(self) -> Tracing:
        return self._recording.tracing

    @property
    def run_folder(self) -> Path | None:
        """Known from the first step on."""
        return getattr(self._recording, "run_folder", None)

    @property
    def paused_ns(self) -> int:
        """The length of all our pauses so far."""
        return self._recording.clock.paused_ns

    def attach(self, has_launcher: bool = False) -> "Recorder":
        """Starts to record, or goes on after `detach`. Returns the recorder to talk to.

        That is the one already attached, where there is one (as under `stepscope run`): it is joined.
        """
        process, recording = _process(), self._recording
        if process.attached is not None:
            process.attached._users += 1
            return process.attached
        process.attached, self._users, self._has_launcher, self._was_attached = self, 1, has_launcher, True
        if self._is_closed:
            return self
        try:
            install()
            for earlier in process.unclosed.copy():  # As of the other folds of a cross-validation.
                if earlier is not self:
                    earlier._recording.rest()
            process.close_at_exit(self)
            if recording.has_started:
                process.catch_signals()
            recording.set_ending(None)
            recording.follow_this_thread()
            recording.wake()
            recording.clock.switch(OTHER, Mark("gap"))
            self._listener = Listener(recording, self._marker, self._fail)
            hook_state.listen(self._listener)
        except Exception as error:
            self._fail(error)
        return self

    def detach(self, error: BaseException | None = None) -> None:
        """Undoes one `attach`, on the recorder that it returned.

        The last one ends the open step and window, and leaves the run folder complete. What is never closed
        closes when the process exits.
        """
        if current() is not self:
            return
        self._users -= 1
        if error is not None and not self._is_closed:
            self._listener.tell_of(error)
        if self._users == 0:
            _process().attached = None
            self._finish(ending_for(error))
            if is_interactive():
                self._recording.rest()

    def close(self, error: BaseException | None = None) -> None:
        """Like `detach`, but for good. A joined recorder goes on until its owner closes it."""
        try:
            self.detach(error)
        finally:
            if current() is not self:
                self._close()

    def use(self, settings: Settings, tracing: Tracing) -> None:
        """Has later windows follow these, for a caller that joined. Where the run is written does not change."""
        before = self.settings, self.tracing.plan
        self._recording.use(replace(settings, out=self.settings.out, name=self.settings.name), tracing)
        if before != (self.settings, tracing.plan):
            self.restart_schedules()

    def add_observer(self, make: MakeObserver) -> None:
        self._recording.add_observer(make)

    def end_now(self, ending: Ending, error: BaseException | None = None) -> None:
        if error is not None:
            self._listener.tell_of(error)
        self._finish(ending)
        self._close()

    def close_idle_window(self, frame: FrameType | None) -> None:
        """Is called between any two bytecodes, so it does nothing in the midst of torch's work or of ours."""
        recording, device = self._recording, self._recording.clock.device
        is_ours = any(each.f_code.co_filename.startswith(_OUR_FOLDER) for each, _ in traceback.walk_stack(frame))
        if recording.windows.has_idled and not (
            is_ours or hook_state.is_compiling or (device and device.events.is_capturing())
        ):
            try:
                self._marker.leave_routine()
                recording.windows.close_file()
            except Exception as error:
                self._fail(error)

    def start_afresh_in_child(self) -> object:
        """A child of a process that trains is its helper. A child of one that does not may be a rank."""
        parents = self._recording
        if parents.windows.open is not None:
            torch_private.stop_recording_operators()
        is_helper = self._is_closed or parents.has_started or parents.clock.phase != OTHER
        self._make_parts(parents.settings, parents.tracing, Clock(), WholeJob())
        self._has_launcher, self._is_closed = True, is_helper
        hook_state.watch_layers(None)
        hook_state.graph_marks = None
        hook_state.listen(None if is_helper else self._listener)
        return parents

    def _make_parts(self, settings: Settings, tracing: Tracing, clock: Clock, job: WholeJob) -> None:
        files = RankFolder(self._out, settings.name or "", self._owner)
        self._recording, self._is_closed = Recording(settings, tracing, files, _process(), clock, job), False
        self._marker = Marker(self._recording, self._stop_program)
        self._listener = Listener(self._recording, self._marker, self._fail)

    def _finish(self, ending: Ending) -> None:
        if hook_state.listener is not self._listener:
            return
        hook_state.listen(None)
        recording = self._recording
        with signals_held():
            for task in (functools.partial(self._marker.leave, everything=True), recording.flush):
                try:
                    recording.set_ending(ending)  # The first task may be what makes the folder.
                    task()
                except Exception as error:
                    self.warn("The end of the run could not be recorded.", error)
            if recording.windows.open is not None:
                self.warn("A window is still open on another thread, and is written only if that thread ends.")
        _process().termination.release()

    def _close(self) -> None:
        if self._is_closed:
            return
        self._is_closed, recording = True, self._recording
        with suppress(ValueError):
            _process().unclosed.remove(self)
        if not recording.counts and self._was_attached and torch.utils.data.get_worker_info() is None:
            seen = "model" if recording.registry.callees else "loader" if self._listener.has_fetched else "torch"
            if self._has_launcher:
                launcher.tell_launcher(seen)
            elif not recording.files.is_broken:
                self.warn(launcher.WHY_NO_STEP[seen])
        recording.close()

    def _stop_program(self) -> None:
        self.end_now("stopped")
        raise SystemExit(0)

    def _fail(self, error: Exception) -> None:
        if is_from_handler(error):
            raise error
        self.warn("Recording failed, and has stopped. The program goes on.", error)
        self._recording.stages.forget()
        self.end_now("stopped")
