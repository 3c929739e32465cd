"""Opens and closes windows between steps, by each stage's schedule."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

from stepscope import machine
from stepscope.format.layout import WINDOW_SUFFIX
from stepscope.format.notes import FIRST_STEP_PATIENCE_US
from stepscope.format.step_log import OTHER, PHASES
from stepscope.format.window import WindowNotes, label
from stepscope.record.marks import Mark, Step
from stepscope.record.models.registry import Models
from stepscope.record.patches import torch_private
from stepscope.record.sampling.whole_job import WholeJob
from stepscope.record.settings import Settings
from stepscope.record.steps.clock import Clock
from stepscope.record.system.signals import is_main_thread, signals_held
from stepscope.record.tracing import budget
from stepscope.record.tracing.backends import NoBackend, backend_named, what_is_missing
from stepscope.record.tracing.options import Tracing
from stepscope.record.tracing.schedule import NEVER, Periodic, Reason, Schedule, Turn
from stepscope.record.tracing.window import Window
from stepscope.text import counted, size

Length = int | Callable[[], int | None] | None

_MOST_TRIES = 2  # To trace one step. What looks like a step again and again may never become one.
# With no step for three times the usual and this much more, a window closes: at once if its memory is spent.
_IDLE_NS, _LONG_IDLE_NS = 200_000_000, 5_000_000_000


class Host(Protocol):
    """What windows need of their recording."""

    settings: Settings
    tracing: Tracing
    rank: int
    clock: Clock
    registry: Models
    job: WholeJob
    counts: dict[str, int]
    folder: Path

    def start(self) -> bool: ...

    def finished_steps(self) -> Iterable[tuple[str, list[Mark]]]: ...

    def tell(self, hook: str, *args: object) -> None: ...

    def warn(self, text: str, error: BaseException | None = None, aloud: bool = True) -> None: ...

    def cannot_write(self, error: OSError) -> None: ...


class _Request(NamedTuple):
    reason: Reason
    stage: str | None
    at_step: int


class Windows:
    def __init__(self, host: Host) -> None:
        self.open: Window | None = None
        self.due: dict[str | None, int] = {None: NEVER}  # By stage: no earlier step needs `follow`, unless `is_busy`.
        self.is_busy = self.has_idled = False
        self.has_news = False  # Since `quiet_until`, a window was asked for or has closed, or a schedule has changed.
        self.lengths: dict[str, Length] = {}
        self.completed: set[str] = set()  # Stages that have had a whole window.
        self._host, self._clock = host, host.clock
        self._schedules: dict[str, Schedule] = {}
        self._first_numbers: dict[str, int] = {}
        self._requests: list[_Request] = []
        self._tries: Counter[tuple[str, int]] = Counter()
        self._taken: dict[str, int] = {}  # By stage, the last step that a window has taken.
        self._latest: dict[str, tuple[Step, int]] = {}  # By stage, the last step and its autograd nodes.
        self._nodes = torch_private.nodes_made()
        self._active_ns = 0
        self._thread_data = threading.local()
        self._is_done = self._is_off = False
        self._written_bytes = 0

    def restart_schedules(self) -> None:
        self._schedules.clear()
        self.has_news = True
        self.due = {None: NEVER}
        self._first_numbers = self._host.counts.copy()

    def ask(self, reason: Reason, stage: str | None, at_step: int) -> bool:
        if not self._is_off:
            self._requests.append(_Request(reason, stage, at_step))
            self.is_busy = self.has_news = True
        return not self._is_off and self._host.settings.traces_rank(self._host.rank)

    def follow(self, stage: str | None, may_open: bool = True) -> None:
        """Is told at the very start of a mark which stage it is expected to be in."""
        turn, number = None, self._host.counts.get(stage or "", 0)
        if stage is not None:
            schedule = self._schedules.get(stage) or self._make_schedule(stage, number)
            self._take_request(schedule, stage, number)
            turn, self.due[stage] = schedule.turn(number), NEVER if self._is_off else schedule.next_due(number)
        if (window := self.open) is not None:
            is_over = stage is not None and may_open and (turn is None or stage != window.stage)
            if self._is_done or is_over or self.has_idled:
                self.close_file(at_start_of_mark=True)
        if stage and turn and self.open is None and may_open and self._taken.get(stage, -1) < number:
            self._open(stage, number, turn)
        if self.open is not None and stage == self.open.stage and may_open:
            self.open.expect_step(number)
        self.is_busy = self.open is not None or bool(self._requests)

    def quiet_until(self, stage: str, limit: int) -> int:
        """The first step, up to a limit, that may open or close a window, or that one needs to see in full."""
        number, window, self.has_news = self._host.counts[stage], self.open, bool(self._requests)
        if window is None:
            return min(self.due.get(stage, 0), limit)
        if (
            self._host.settings.memory
            or window.graphs.wants_more
            or not window.notes["steps"]
            or (window.layers and any(window.layers.met.values()))
        ):
            return number
        turns = ((later, self._schedules[stage].turn(later)) for later in range(number, limit))
        return next((later + 1 for later, turn in turns if turn is None or turn.is_last), limit)

    def step_ended(self, step: Step) -> None:
        nodes, self._nodes = self._nodes, torch_private.nodes_made()
        self._latest[step.stage] = step, self._nodes - nodes
        window = self.open
        if window is None or window.stage != step.stage:
            step.is_traced = self._taken.get(step.stage) == step.number
            return
        self._active_ns, schedule = self._clock.now() - self._clock.paused_ns, self._schedules.get(step.stage)
        if schedule is None or (turn := schedule.turn(step.number)) is None:
            return
        step.is_traced = self._taken.get(step.stage) == step.number or window.take(step.number, step.marks)
        if step.is_traced and not turn.is_last and not window.budget.allows_another_after(step.number):
            self._host.warn(
                f"A window of stage {step.stage} closed early, after {counted(len(window.notes['steps']), 'step')}: "
                f"one more would have taken over {size(budget.BUDGET_BYTES)} of memory to trace."
            )
            schedule.drop_window(step.number)
        elif not turn.is_last:
            return
        self._is_done = True
        self.completed.add(step.stage)

    def look_for_idling(self) -> bool:
        """For the background thread: whether steps have stopped inside the open window, which should then close."""
        window = self.open
        if window is None or self._clock.is_paused:
            return False
        usual_ns = 1000 * FIRST_STEP_PATIENCE_US
        if window.stage in self._latest:
            usual_ns = sum(sum(mark.totals[: len(PHASES)]) for mark in self._latest[window.stage][0].marks)
        late_ns = self._clock.now() - self._clock.paused_ns - self._active_ns - 3 * usual_ns
        self.has_idled = late_ns > _LONG_IDLE_NS or (late_ns > _IDLE_NS and window.budget.is_spent())
        return self.has_idled and self._clock.phase == OTHER

    def close_file(self, at_start_of_mark: bool = False) -> None:
        window, host, clock = self.open, self._host, self._clock
        if window is None or window.thread != threading.get_ident():  # Only its own thread can stop a tracer.
            return
        with signals_held(), clock.pause():
            self.open, clock.spans, clock.mark.follows_pause = None, None, True
            self._is_done, self.has_idled, self.has_news = False, False, True
            window.backend.is_mid_run = at_start_of_mark
            if at_start_of_mark:
                clock.restart_mark()
            try:
                self._close(window)
            except OSError as error:
                host.cannot_write(error)
            except Exception as error:
                self._give_up("A window could not be closed", error)
            machine.return_free_memory()

    def abandon(self) -> None:
        """A tracer stops only once its device is idle, and one that waits for a dead rank never is."""
        if (window := self.open) is not None and window.thread == threading.get_ident():
            self.open, self._clock.spans, window.is_abandoned = None, None, True
            window.stop()
            self._give_up("The GPU does not finish its work, so the open window is lost")

    def step_aside(self) -> None:
        """A second profiler would destroy ours, or crash."""
        if self._clock.is_paused or self._is_off:  # In a pause, it is our own.
            return
        had_plans = self.open is not None or any(due < NEVER for due in self.due.values()) or not self._schedules
        self.close_file()
        self._is_off = True
        if had_plans and (self._host.settings.steps or self._host.tracing.plan):
            self._host.warn(
                "The program runs a profiler of its own, so stepscope traces no more. Steps are still timed."
            )

    def _make_schedule(self, stage: str, number: int) -> Schedule:
        settings, length = self._host.settings, self.lengths.pop(stage, None)
        plan = self._host.tracing.plan or Periodic(settings.skip, settings.steps, settings.every)
        steps = length() if callable(length) else length
        self._schedules[stage] = schedule = Schedule(plan, self._first_numbers.get(stage, 0), steps)
        if schedule.moved_by and steps:
            moved = f"so its window moved {counted(schedule.moved_by, 'step')} earlier"
            self._host.warn(f"Stage {stage} has only {counted(steps, 'step')}, {moved}.", aloud=False)
        if schedule.next_due(number) < NEVER and (backend := backend_named(settings.backend)) is not None:
            with signals_held(), self._clock.pause():
                backend.warm_up()
                self._clock.restart_mark()
        return schedule

    def _take_request(self, schedule: Schedule, stage: str, number: int) -> None:
        if self._requests and schedule.turn(number) is None:
            for request in self._requests:
                if request.stage in (None, stage) and number >= request.at_step:
                    self._requests.remove(request)
                    # The next step, as this one may be half over.
                    first = number + (number > request.at_step)
                    schedule.ask(first, self._host.settings.steps or Settings.steps, request.reason)
                    return

    def _open(self, stage: str, number: int, turn: Turn) -> None:
        host, clock = self._host, self._clock
        if torch_private.is_profiler_on():
            self.step_aside()
        if self._is_off or self._tries[stage, number] >= _MOST_TRIES or not host.start():
            return
        self._tries[stage, number] += 1
        backend = backend_named(host.settings.backend) if host.settings.traces_rank(host.rank) else NoBackend
        if missing := what_is_missing(host.settings.backend):
            host.warn(missing)
        if backend is not NoBackend and (needed := budget.too_dear_bytes(self._latest.get(stage, (None, 0))[1])):
            host.warn(f"Stage {stage} is not traced: one step would take about {size(needed)}, and too little is free.")
            self._schedules[stage].drop_window(number)
            self.completed.add(stage)
        elif backend is not None:
            notes = WindowNotes(rank=host.rank, stage=stage, steps=[], reason=turn.reason, layers=[], spans=[])
            self._active_ns = clock.now() - clock.paused_ns
            with signals_held(), clock.pause():
                clock.restart_mark()
                try:
                    host.registry.join_siblings()
                    clock.spans = self.open = Window(backend(host.settings, host.tracing), notes, host.job)
                    self.open.expect_step(number)
                    self._close_with_thread()
                    host.tell("window_opened")
                    if shortfall := self.open.backend.shortfall:
                        host.warn(shortfall)
                except Exception as error:
                    self._give_up("A window could not be opened", error)
            clock.mark.follows_pause, self.has_idled = True, False

    def _close_with_thread(self) -> None:
        """Python frees a thread's own data on that thread, as it ends and while its tracer still stands."""
        if not is_main_thread() and not hasattr(self._thread_data, "closer"):
            self._thread_data.closer = closer = threading.Event()
            weakref.finalize(closer, self.close_file).atexit = False

    def _close(self, window: Window) -> None:
        host = self._host
        number, schedule = host.counts.get(window.stage, 0), self._schedules.get(window.stage)
        for stage, marks in host.finished_steps():
            if stage == window.stage and schedule and (turn := schedule.turn(number)) and window.take(number, marks):
                self._taken[stage] = number
                self.completed |= {stage} if turn.is_last else set()
        window.stop()
        host.job.show_source_of(window.notes.get("line_changes", {"frames": []})["frames"])
        host.job.show_source_of(window.notes.get("compiled", {"frames": []})["frames"])
        host.tell("window_closing", window.notes)
        if not window.notes["steps"] or not window.backend.writes_files:
            return
        self._tries.clear()
        first = window.notes["steps"][0]
        name = label("", first, window.stage).partition(" ")[2].replace(":", "_")[:80]
        path = host.folder / f"{name.lstrip('.')}-{first:08d}{WINDOW_SUFFIX}"
        while path.exists():  # Two stages' names may have one safe spelling.
            path = path.with_name(f"_{path.name}")
        window.write(path)
        host.tell("window_written", path)
        self._written_bytes += path.stat().st_size
        if self._written_bytes > host.tracing.disk_budget_bytes:
            self._give_up(f"Windows have filled their {size(host.tracing.disk_budget_bytes)} of disk")
        if host.tracing.on_window is not None:
            try:
                host.tracing.on_window(window.stage, path)
            except Exception as error:
                host.warn("The handler of a finished window failed.", error)

    def _give_up(self, cause: str, error: Exception | None = None) -> None:
        self._is_off = True
        self._host.warn(f"{cause}. No more are traced, and steps are still timed.", error)
