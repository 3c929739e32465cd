"""Begins and ends marks: tells the clock, the stage's detector and the windows of each."""

from collections.abc import Callable
from types import FrameType
from typing import Any

from stepscope.record.marks import TRAIN, Mark
from stepscope.record.models.registry import Callee
from stepscope.record.output import describe
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.torch_private import hidden_from_dynamo
from stepscope.record.recording import Recording
from stepscope.record.routine import Call, Routine
from stepscope.record.steps.detector import StepDetector
from stepscope.record.steps.stages import Steps
from stepscope.record.system.sites import NOWHERE

Version = tuple[int, int]
STEPS_LOOKED_INTO = 4
_LONGEST_ROUTINE = 4096


@hidden_from_dynamo
class Marker:
    def __init__(self, recording: Recording, stop_program: Callable[[], None]) -> None:
        self.last = Mark("gap")  # The latest mark that is no gap.
        self._recording, self._stop_program = recording, stop_program
        self._clock, self._stages, self._windows = recording.clock, recording.stages, recording.windows
        self._unfollowed: tuple[Mark, Callee | None, Version] | None = None  # A backward pass with no update yet.
        self._has_begun = False
        self._site = NOWHERE
        self.routine: Routine | None = None
        self._calls: list[Call] = []  # Since the last step ended.

    def locate(self, frame: FrameType) -> None:
        """Says where the next mark is made."""
        self.leave_routine()
        sites = self._recording.sites
        site = sites.known(frame) if self._stages.innermost.needs_sites else NOWHERE
        if site is None:
            with self._clock.pause():
                site = sites.learn(frame)
        self._site = site

    def begin(self, mark: Mark, phase: int, may_open: bool = True) -> int:
        """Returns the phase to go back to."""
        clock, steps = self._clock, self._stages.innermost
        if not self._has_begun:
            self.resume()
        if self._unfollowed is not None and mark.kind != "backward":
            self._look_for_update(mark)
        mark.site, mark.loop, mark.has_optimizer = self._site, self._site.loop, hook_state.has_optimizer
        gap = clock.mark if clock.mark.kind == "gap" else Mark("gap")
        outer = clock.switch(phase, mark)
        try:
            self.last = mark
            steps.add(gap, mark)
            self.expect(mark, mark.guess or steps.guess(mark), may_open)
        except BaseException:
            self.end(outer, mark, has_raised=True)
            raise
        return outer

    def end(self, outer: int, mark: Mark, has_raised: bool = False) -> None:
        mark.has_raised = has_raised
        self._clock.switch(outer, None if self._clock.mark.kind == "gap" else Mark("gap"))

    def expect(self, mark: Mark, stage: str | None, may_open: bool = True) -> None:
        """Says which stage a mark that has just begun is likely to be in."""
        recording, windows = self._recording, self._windows
        mark.guess = stage
        if windows.is_busy or recording.counts.get(stage, 0) >= windows.due.get(stage, 0):  # type: ignore[arg-type]
            windows.follow(stage, may_open)
            if recording.settings.stop:
                self.stop_if_traced()
        if recording.opened is None or recording.opened[0] != stage:
            recording.opened = None if stage is None else (stage, self._clock.now() - self._clock.paused_ns)

    def stop_if_traced(self) -> None:
        # A sanity check or a first evaluation comes before the window that was meant.
        completed = self._windows.completed
        if self._recording.settings.stop and (TRAIN in completed or (completed and not hook_state.has_optimizer)):
            self._stop_program()

    def enter(self, make: Callable[[Mark], Steps]) -> None:
        """Interrupts the stage with another, which is made from the mark that begins it."""
        self.begin(outer := Mark("enter"), self._clock.phase, may_open=False)
        mark = Mark("enter")
        mark.site, mark.loop = outer.site, outer.loop
        self._clock.switch(self._clock.phase, mark)
        self._stages.enter(steps := make(mark))
        try:
            self.expect(mark, steps.guess(mark))
        finally:
            self.end(self._clock.phase, outer)

    def leave(self, everything: bool = False) -> None:
        """Leaves the innermost stage, or ends every stage's steps where they stand."""
        self.leave_routine()
        if self._unfollowed is not None:
            self._look_for_update(Mark("end"))
        clock = self._clock
        gap = clock.mark if clock.mark.kind == "gap" else Mark("gap")
        clock.switch(clock.phase, Mark("gap"))
        if everything:
            self._stages.close(gap)
        else:
            self._stages.leave(gap)
        self.go_back_to_finished()

    def note_call(self, call: Call) -> Any:
        """Is told of each call that has begun. Where it begins a routine, returns the token that it has there."""
        recording, calls, steps, mark = self._recording, self._calls, self._stages.innermost, call.mark
        step, recording.last_ended = recording.last_ended, None
        if step is not None or len(calls) > _LONGEST_ROUTINE:
            self._calls = []
        self._calls.append(call)
        if (
            step is None
            or step.stage != TRAIN
            or step.number < STEPS_LOOKED_INTO
            or not isinstance(steps, StepDetector)
        ):
            return None
        marks = [each for each in step.marks if each.kind != "gap"]
        if marks != [each.mark for each in calls if each.mark] or not all(each.token for each in calls):
            return None
        # Facts are taken from the marks of the steps whose numbers are powers of two.
        until = self._windows.quiet_until(TRAIN, limit=1 << step.number.bit_length())
        if mark is None or call.key != calls[0].key or until <= step.number + 1 or not steps.gives_up(mark, marks):
            return None
        self.routine, self._calls = Routine(recording, steps, calls, mark, until), []
        return calls[0].token

    def leave_routine(self) -> Mark:
        """Returns the latest mark."""
        routine, self.routine = self.routine, None
        if routine is not None:
            self.last, self._recording.last_ended = routine.leave(), None
        return self.last

    def go_back_to_finished(self) -> None:
        """What follows is the end of a step that was interrupted, or else is in no step."""
        stage = next((stage for stage, _ in self._stages.finished()), None)
        self._recording.opened = None if stage is None else (stage, self._clock.now() - self._clock.paused_ns)

    def updated(self, mark: Mark) -> None:
        self._unfollowed = None
        if isinstance(steps := self._stages.innermost, StepDetector):
            steps.updated(mark)

    def await_update(self, backward: Mark, callee: Callee | None, version: Version) -> None:
        """While no optimizer has been seen at work, the weights may be changed by hand after a backward pass."""
        if self._stages.innermost.needs_sites and (backward.kind == "backward" or self._unfollowed is None):
            self._unfollowed = backward, callee, version

    def _look_for_update(self, following: Mark) -> None:
        assert self._unfollowed is not None
        (backward, callee, version), self._unfollowed = self._unfollowed, None
        # A change through `.data` leaves no sign, so with no optimizer in the process each backward pass counts.
        weight, changes = callee.weights_version() if callee is not None else version
        has_changed = weight == version[0] and changes != version[1]  # `functional_call` puts others in their place.
        if following.kind != "update" and (has_changed or (backward.kind == "backward" and not backward.has_optimizer)):
            self.updated(backward)

    def resume(self) -> None:
        """The process shows that it trains, or that it is a rank."""
        self._has_begun, recording = True, self._recording
        recording.job.start()  # A forked process is sampled only from now on.
        with self._clock.pause():
            if not recording.has_started and (counts := recording.files.earlier_counts()):
                recording.counts.update(counts)
                self._windows.restart_schedules()
            if describe.is_distributed() and describe.rank_and_size()[1] > 1:
                recording.start()
