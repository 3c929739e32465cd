"""`stepscope.profile()` and `stepscope.span()`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

from stepscope.errors import UsageError

try:
    from stepscope.record.recorder import Recorder
except ModuleNotFoundError as missing:
    if missing.name != "torch":
        raise
    raise UsageError("Recording needs torch, which this Python lacks. Install it with `pip install torch`.") from None
from stepscope.record.settings import Settings
from stepscope.record.span import Span


def profile(
    out: str | os.PathLike[str] = Settings.out,
    *,
    name: str | None = Settings.name,
    skip: int = Settings.skip,
    steps: int = Settings.steps,
    every: int | None = Settings.every,
    stop: bool = Settings.stop,
    memory: bool = Settings.memory,
    shapes: bool = Settings.shapes,
    stacks: bool = Settings.stacks,
    tensorboard: bool = Settings.tensorboard,
    log_speed: bool = Settings.log_speed,
    backend: str = Settings.backend,
    ranks: str | Iterable[int] | None = Settings.ranks,
    auto_trace: bool = Settings.auto_trace,
    peak_flops: float | None = Settings.peak_flops,
) -> "Profile":
    """Records the training inside a `with` block, as a new run in the folder `out`.

    Every step is timed by phase. Of each stage, `steps` steps are traced after the first `skip`, and again each
    `every` steps. The other keywords are the options of `stepscope run`. Under that command, or inside another
    `profile()`, this one joins the run that is being recorded.
    """
    return Profile(Recorder(Settings.of(**locals())))


def span(name: str, phase: str | None = None) -> Span:
    """Names a block or a function in traces. With `phase`, such as "data", its time counts there in every step."""
    if not isinstance(name, str):
        raise UsageError(f'A span needs a name, as in `span("augment")`, not {name!r}.')
    return Span(name, phase)


class Profile:
    """A recording, while its `with` block runs. With no recorder, it does nothing."""

    def __init__(self, recorder: Recorder | None) -> None:
        self._own = recorder
        self._recorder: Recorder | None = None
        self._outer_settings: Settings | None = None
        self._path: Path | None = None
        self._has_run = False

    def __enter__(self) -> "Profile":
        if self._has_run:
            raise UsageError("A profile records one run. Call `stepscope.profile()` again for another.")
        self._has_run = True
        if self._own is not None:
            self._recorder = recorder = self._own.attach()
            if recorder is not self._own:
                self._outer_settings = recorder.settings
                recorder.use(recorder.settings.joined_by(self._own.settings), recorder.tracing)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            return
        if self._outer_settings is not None:
            recorder.end_loop()
            recorder.use(self._outer_settings, recorder.tracing)
        recorder.close(error)
        self._path = recorder.run_folder

    @property
    def path(self) -> Path | None:
        """The run's folder, for `stepscope.load`. None until a step has been recorded."""
        return self._recorder.run_folder if self._recorder else self._path

    def step(self, scalars: Mapping[str, Any] | None = None, samples: float | None = None) -> None:
        """Ends a step by hand. From then on, only this ends the stage's steps. `scalars` go to TensorBoard."""
        if scalars is not None and not isinstance(scalars, Mapping):
            raise UsageError(f'`scalars` must be a mapping, such as {{"loss": loss}}, not {type(scalars).__name__}.')
        if samples is not None and not (isinstance(samples, Real) and 0 <= samples < 1e38):
            raise UsageError(f"`samples` must be a number, 0 or more, not {samples!r}.")
        if self._recorder is not None:
            self._recorder.step(scalars, samples)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """The steps inside this block are those of a stage of this name."""
        if not isinstance(name, str) or not name:
            raise UsageError(f'A stage needs a name, as in `stage("rollout")`, not {name!r}.')
        recorder = self._recorder
        if recorder is not None:
            recorder.enter_stage(name)
        try:
            yield
        finally:
            if recorder is not None:
                recorder.leave_stage()
