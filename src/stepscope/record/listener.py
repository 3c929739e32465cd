"""Hears of each call from the patches, and makes marks of those that are the training loop's own."""

import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

import torch

from stepscope.format.notes import CompilationNote
from stepscope.format.step_log import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER
from stepscope.record.marker import STEPS_LOOKED_INTO, Marker, Version
from stepscope.record.marks import BATCHES, CHECKPOINT, COMPILE, GC, SAMPLES, TOKENS, TRAIN, Kind, Mark
from stepscope.record.models.registry import Callee
from stepscope.record.output import describe
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.tensors import tensors_in, when_graph_is_freed
from stepscope.record.patches.torch_private import hidden_from_dynamo, is_jit_tracing, nodes_made
from stepscope.record.recording import Recording
from stepscope.record.routine import Call
from stepscope.record.sampling.stacks import first_line_of, users_site
from stepscope.record.steps import device_clock
from stepscope.record.steps.detector import StepDetector
from stepscope.record.steps.loaders import LoaderIterator
from stepscope.record.steps.stops import Stops
from stepscope.record.steps.told import GenerationSteps
from stepscope.record.system.signals import signals_held
from stepscope.record.system.sites import NOWHERE

# How to end a call, the phase to go back to, its mark if it has one, and what its end needs to know.
Token = tuple[Callable[[Any, Any, Any], None] | None, int, Mark | None, Any]
_PASSES = ("backward", "gradient")
_OLDEST_GENERATION = 2


@hidden_from_dynamo
class Listener:
    def __init__(self, recording: Recording, marker: Marker, fail: Callable[[Exception], None]) -> None:
        self.has_fetched = False
        self._recording, self._marker, self._fail = recording, marker, fail
        self._clock, self._models, self._windows = recording.clock, recording.registry, recording.windows
        self._stops = Stops(self._clock)
        self._iterators: dict[int, LoaderIterator] = {}
        self._update: Mark | None = None  # While one runs, or a pipeline's schedule. The calls inside it make no marks.
        self._learner: Callee | None = None  # The last to build a graph.
        self._last_error = 0
        self._beginnings: dict[Kind, Callable[[Any], Token | None]] = {
            "epoch": self._epoch_begins,
            "fetch": self._fetch_begins,
            "call": self._call_begins,
            "gradient": partial(self._backward_begins, kind="gradient"),
            "backward": self._backward_begins,
            "update": self._update_begins,
            "save": self._save_begins,
            "generate": self._generation_begins,
            "schedule": self._schedule_begins,
            "loss": lambda _: (None, self._clock.switch(FORWARD), None, None),
        }

    def begins(self, kind: Kind, who: Any) -> Token | None:
        try:
            recording, clock = self._recording, self._clock
            if (recording.thread != get_ident() and not self._adopts_thread(kind, who)) or clock.is_paused:
                return None
            key = kind, None if kind in _PASSES else id(who), torch.is_grad_enabled(), kind == "call" and who.training
            frame = sys._getframe(2)
            if (routine := self._marker.routine) is not None:
                if clock.phase != OTHER:  # The step that it repeats had no call inside another that mattered.
                    return self._save_begins(who) if kind == "save" else None
                token: Token | None = routine.follows(key, frame)
                if token is not None:
                    return token
            if not recording.has_started and torch.utils.data.get_worker_info() is not None:
                hook_state.listen(None)  # A DataLoader's worker may run loaders and models of its own.
            elif not is_jit_tracing() and not (clock.device and clock.device.events.is_capturing()):
                self._marker.locate(frame)
                token = self._beginnings[kind](who)
                if token is None or kind == "save":
                    return token
                return self._marker.note_call(Call(key, clock.phase, token[2], self._short_token(kind, token))) or token
        except Exception as error:
            self._fail(error)
        return None

    def ends(self, token: Token, result: object, has_raised: bool = False) -> None:
        try:
            finish, outer, mark, subject = token
            if mark is None:
                self._clock.switch(outer)
            else:
                self._marker.end(outer, mark, has_raised)
            if finish is not None:
                finish(mark, subject, result)
        except Exception as error:
            self._fail(error)

    def raised(self, token: Token, error: BaseException) -> None:
        if self._marker.routine is not None and token[1] != self._clock.phase:
            token = None, OTHER, self._marker.leave_routine(), None
        mark = token[2]
        if mark is not None and mark.kind == "fetch" and isinstance(error, StopIteration):
            mark.has_run_out = True
            self.ends((self._loader_ran_out, *token[1:]), None)
        else:
            self.tell_of(error)
            self.ends(token, None, has_raised=True)

    def tell_of(self, error: BaseException) -> None:
        # A launcher that fails leaves no rank folder.
        is_training = self._models.callees or type(error).__name__.endswith("MemoryError")
        if isinstance(error, Exception) and id(error) != self._last_error and is_training:
            self._last_error, step = id(error), self._recording.open_step()
            try:
                with self._clock.pause():
                    self._recording.start()
                    self._recording.tell("exception", error, step)
            except Exception as own:
                self._fail(own)

    def span_begins(self, name: str | None, phase: int | None) -> Any:
        token: Token | None = None
        span = None
        try:
            if phase is not None and self._recording.thread == get_ident() and not self._clock.is_paused:
                if phase in (DATA, FORWARD) and not hook_state.in_model_call and self._update is None:
                    self._marker.locate(sys._getframe(2))
                    mark = self._new_mark("fetch" if phase == DATA else "call")
                    mark.holds_graph = phase == FORWARD and mark.has_grad_mode
                    token = None, self._marker.begin(mark, phase), mark, None
                else:
                    token = None, self._clock.switch(phase), None, None
            if name is not None and (window := self._windows.open) is not None:
                span = window.span(name)
                span.__enter__()
        except Exception as error:
            self._fail(error)
        return token, span

    def span_ends(self, begun: Any) -> None:
        token, span = begun
        if span is not None:
            span.__exit__(None, None, None)
        if token is not None and hook_state.listener is self:
            self.ends(token, None)

    def collection(self, is_start: bool, generation: int) -> None:
        if not is_start:
            self._stops.end(GC)
            return
        # Two frames up is the code that the collector interrupted, or that called it.
        if generation == _OLDEST_GENERATION and "collect" in sys._getframe(1).f_back.f_code.co_names:  # type: ignore[union-attr]
            self._note_site("collect_site")
        self._stops.begin(GC)

    def compiling(self, is_start: bool, is_new_frame: bool) -> None:
        if is_start:
            self._stops.begin(COMPILE, is_new_frame)
        else:
            self._stops.end(COMPILE)

    def compiled(self, notes: list[CompilationNote]) -> None:
        try:
            self._recording.files.note_compilations(notes)
            self._recording.job.show_source_of(note["frame"] for note in notes if note["frame"])
        except Exception as error:
            self._fail(error)

    def cannot_follow_compiler(self, error: Exception) -> None:
        self._recording.warn(
            f"stepscope cannot follow all that torch.compile does in torch {torch.__version__}.", error
        )

    def model_among(self, modules: list[Any]) -> Any:
        try:
            if self._recording.thread != get_ident() or self._clock.is_paused:
                return next((each for each in modules if each is not None), None)
            callees = [self._meet(each) for each in modules if each is not None]
            chosen = max(callees, key=lambda callee: callee.has_parameters, default=None)
            return chosen and chosen.module()
        except Exception as error:
            self._fail(error)
            return None

    def fed(self, model: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        try:
            callee, opened = self._models.callees.get(id(model)), self._recording.opened
            if callee is not None and opened is not None:
                self._clock.mark.totals[TOKENS] += self._recording.facts.tokens(opened[0], callee, args, keywords)
        except Exception as error:
            self._fail(error)

    def joined_group(self) -> None:
        try:
            if self._recording.thread == get_ident() and describe.rank_and_size()[1] > 1:
                self._marker.resume()
        except Exception as error:
            self._fail(error)

    def other_profiler_starts(self) -> None:
        try:
            self._windows.step_aside()
        except Exception as error:
            self._fail(error)

    def made(self, thing: object) -> None:
        try:
            self._recording.facts.made(thing, users_site(), first_line_of(vars(thing).get("collate_fn")))
        except Exception as error:
            self._fail(error)

    def _short_token(self, kind: Kind, token: Token) -> Token | None:
        """Ends a later call like this one in a routine. None where such a call needs more than its time."""
        _, outer, mark, subject = token
        is_direct = mark is not None and isinstance(mark.who, Callee) and mark.who.is_entered_directly
        if outer != OTHER or is_direct or kind in ("epoch", "generate", "schedule"):
            return None
        return (self._fetch_ends, OTHER, None, subject) if kind == "fetch" else (None, OTHER, None, None)

    def _adopts_thread(self, kind: Kind, who: Any) -> bool:
        """Training may run on another thread than the one that began to record, but a fetch there is a prefetch."""
        recording = self._recording
        if kind not in ("call", "backward") or self._windows.open or hook_state.in_model_call:
            return False
        is_gone = all(thread.ident != recording.thread for thread in threading.enumerate())
        trains = kind == "backward" or (
            torch.is_grad_enabled() and any(each.requires_grad for each in who.parameters())
        )
        has_trained = recording.counts.get(TRAIN) or recording.facts.updaters
        if is_gone or (trains and not has_trained) or not (self._models.callees or self.has_fetched):
            recording.follow_this_thread()
        return recording.thread == get_ident()

    def _new_mark(self, kind: Kind, who: Any = None) -> Mark:
        """Nothing is called yet, so the mode that it will be in is taken from the model that last learned."""
        mark = Mark(kind)
        mark.who, mark.has_grad_mode = who, torch.is_grad_enabled()
        if self._learner is not None and (module := self._learner.module()) is not None:
            mark.is_in_training_mode = module.training
        return mark

    def _epoch_begins(self, loader: Any) -> Token | None:
        if hook_state.in_model_call:
            return None
        iterator = self._recording.facts.iterator_of(loader)
        token = self._loading_begins("epoch", iterator, self._epoch_ends)
        hook_state.worker_sampling = self._recording.job.for_workers(iterator.workers) if iterator.workers else None
        return token

    def _epoch_ends(self, _: Mark | None, iterator: LoaderIterator, real: object) -> None:
        hook_state.worker_sampling = None
        if real is not None:
            iterator.follow(real, self._iterators)

    def _fetch_begins(self, real: Any) -> Token | None:
        if hook_state.in_model_call:
            return None
        iterator = self._iterators.get(id(real)) or LoaderIterator().follow(real, self._iterators)
        return self._loading_begins("fetch", iterator, self._fetch_ends)

    def _loading_begins(self, kind: Kind, iterator: LoaderIterator, finish: Callable[[Any, Any, Any], None]) -> Token:
        if self._update is not None:
            return finish, self._clock.switch(DATA), None, iterator
        mark = self._new_mark(kind, iterator)
        return finish, self._marker.begin(mark, DATA, may_open=iterator.fetched != iterator.length), mark, iterator

    def _fetch_ends(self, mark: Mark | None, iterator: LoaderIterator, batch: object) -> None:
        self.has_fetched, totals = True, (mark if mark and mark.kind == "fetch" else self._clock.mark).totals
        if batch is not None:
            totals[SAMPLES] += iterator.count(batch)
            totals[BATCHES] += 1

    def _loader_ran_out(self, *_: object) -> None:
        self._marker.go_back_to_finished()

    def _call_begins(self, module: torch.nn.Module) -> Token | None:
        clock, models, last = self._clock, self._models, self._marker.last
        callee = self._meet(module)
        # A loss, a metric or a transform begins no step, and is forward only on the way to a backward pass.
        is_helper = not (callee.has_parameters or callee.is_entered_directly)
        is_helper = is_helper and (callee.is_loss or models.any_has_parameters)
        if clock.phase == DATA or (is_helper and last.kind == "update" and self._update is None):
            return None, clock.phase, None, None
        mark = None if is_helper else self._update or Mark("call")
        if mark is None or mark is self._update:
            outer = clock.switch(FORWARD)
        else:
            is_same_method = callee.is_entered_directly and last.model is callee.model and clock.phase == OTHER
            gap, mark.who, mark.has_grad_mode = clock.mark, callee, torch.is_grad_enabled()
            mark.model, mark.is_in_training_mode = callee.model, module.training
            outer = self._marker.begin(mark, FORWARD)
            if is_same_method and (mark.site is NOWHERE or not last.site.way_to(mark.site)[1]):
                self._count_as_forward(gap)
        if (window := self._windows.open) is not None and window.layers is not None:
            self._meet(module)  # The window may have opened only now.
            window.layers.call_begins(callee)
        return self._call_ends, outer, None if mark is self._update else mark, (callee, mark, nodes_made())

    def _meet(self, module: torch.nn.Module) -> Callee:
        if (callee := self._models.callees.get(id(module))) is None:
            with self._clock.pause():
                callee = self._models.meet(module)
        if (window := self._windows.open) is not None and window.layers is not None and callee not in window.layers.met:
            with self._clock.pause():
                window.layers.meet(callee)
        return callee

    def _count_as_forward(self, gap: Mark) -> None:
        """Since one of its parts returned, a model's own method has run."""
        gap.totals[FORWARD], gap.totals[OTHER] = gap.totals[FORWARD] + gap.totals[OTHER], 0
        if gap.stretches:
            gap.stretches = [(FORWARD if phase == OTHER else phase, start, end) for phase, start, end in gap.stretches]

    def _call_ends(self, _: Mark | None, subject: tuple[Callee, Mark | None, int], output: object) -> None:
        (callee, mark, nodes), recording = subject, self._recording
        if (window := self._windows.open) is not None and window.layers is not None:
            window.layers.call_ends(callee)
        if mark is None:
            return
        if nodes_made() != nodes and torch.is_grad_enabled():
            mark.holds_graph, mark.model, self._learner = True, callee.model, callee
            if mark is not self._update and mark.site is not NOWHERE and recording.history.known_stage(mark) != TRAIN:
                when_graph_is_freed(output, partial(_forget_graph, weakref.ref(mark)))
        is_early = mark.guess is not None and recording.counts.get(mark.guess, 0) <= STEPS_LOOKED_INTO
        if is_early and (tensor := self._look_into(output)) is not None:
            mark.records_gradients = tensor.requires_grad

    def _backward_begins(self, roots: Any, kind: Kind = "backward") -> Token | None:
        clock, recording = self._clock, self._recording
        # A model may train itself inside its call, as under Lightning's manual optimisation with DDP.
        if hook_state.in_model_call and not (kind == "backward" and clock.phase == FORWARD):
            return None
        if not recording.counts:
            self._look_into(roots)
        mark, version = None, (0, 0)
        if self._update is None:
            mark = Mark(kind)
            mark.has_grad_mode, mark.detects_anomalies = True, torch.is_anomaly_enabled()
            if self._learner is not None and not recording.facts.updaters:
                version = self._learner.weights_version()
        outer = clock.switch(BACKWARD) if mark is None else self._marker.begin(mark, BACKWARD)
        if (window := self._windows.open) is not None:
            if window.graphs.wants_more and window.backend.writes_files:
                with signals_held(), clock.pause():
                    window.graphs.backward_begins(roots, recording.facts.holders() if kind == "backward" else None)
            self._tell_in_pause("backward_starting", roots)
        return self._backward_ends, outer, mark, version

    def _backward_ends(self, mark: Mark | None, version: Version, _: object) -> None:
        if self._windows.open is not None:
            self._tell_in_pause("backward_ended")
        if mark is not None and not mark.has_raised and not self._recording.facts.updaters:
            self._marker.await_update(mark, self._learner, version)

    def _update_begins(self, optimizer: object) -> Token | None:
        if self._update is not None or (hook_state.in_model_call and self._clock.phase != FORWARD):
            return None
        if (window := self._windows.open) is not None:
            window.graphs.updated(optimizer)
        mark = Mark("update")
        mark.who = id(optimizer)
        outer = self._marker.begin(mark, OPTIMIZER)
        self._update = mark
        return self._update_ends, outer, mark, optimizer

    def _update_ends(self, mark: Mark, optimizer: object, _: object) -> None:
        self._update = None
        if not mark.has_raised:
            if id(optimizer) not in self._recording.facts.updaters:
                self._recording.facts.meet(optimizer)
            self._marker.updated(mark)

    def _schedule_begins(self, schedule: object) -> Token | None:
        """All its micro-batches are one call. Its time in neither pass is the pipeline's bubble."""
        if self._update is not None or hook_state.in_model_call:
            return None
        mark = self._new_mark("call", id(schedule))
        mark.is_schedule = True
        outer = self._marker.begin(mark, OTHER)
        self._update = mark
        return self._schedule_ends, outer, mark, None

    def _schedule_ends(self, mark: Mark, *_: object) -> None:
        self._update = None
        if mark.totals[BACKWARD] and not mark.has_raised:
            backward = Mark("backward")
            backward.has_grad_mode = mark.holds_graph = True
            self._marker.end(self._marker.begin(backward, OTHER), backward)
            self._backward_ends(backward, (0, 0), None)

    def _save_begins(self, _: object) -> Token | None:
        if self._stops.is_saving:
            return None
        self._note_site("checkpoint_site")
        self._stops.begin(CHECKPOINT)
        return lambda *_: self._stops.end(CHECKPOINT), self._clock.phase, None, None

    def _generation_begins(self, _: object) -> Token | None:
        """Where the program or its framework has named the stage, generating is a part of that stage's steps."""
        recording = self._recording
        outer = recording.stages.innermost
        if not isinstance(outer, StepDetector) or outer.stage or hook_state.in_model_call or self._update:
            return None
        self._marker.enter(lambda mark: GenerationSteps(recording.history, outer.take_loading(), mark))
        return lambda *_: self._marker.leave(), self._clock.phase, None, None

    def _note_site(self, key: Any) -> None:
        if (opened := self._recording.opened) is not None and not self._clock.is_paused and (site := users_site()):
            self._recording.facts.of(opened[0])[key] = site  # type: ignore[literal-required]

    def _look_into(self, results: object) -> torch.Tensor | None:
        """Gives the first tensor, which also shows the device that the work runs on."""
        tensor = next(tensors_in(results), None)
        if tensor is not None and self._clock.device is None:
            if events := device_clock.events_of(tensor.device):
                self._clock.device = device_clock.DeviceClock(events)
            elif tensor.device.type not in ("cpu", "meta"):
                self._recording.facts.untimed_device = tensor.device.type
        return tensor

    def _tell_in_pause(self, hook: str, *args: object) -> None:
        if self._recording.observers.listen_for(hook):
            with signals_held(), self._clock.pause():
                self._recording.tell(hook, *args)


def _forget_graph(reference: "weakref.ref[Mark]") -> None:
    if (mark := reference()) is not None:
        mark.holds_graph = False
