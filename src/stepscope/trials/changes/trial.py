"""The one shape of a trial. It is planned in stepscope's process, which has no torch, and applied in the program's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from stepscope.format.step_log import PHASES
from stepscope.trials.messages import Model, Options, Survey

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around

SMALLEST_GAIN = 0.03  # Of the step.


class NotWorthTrying(Exception):
    """Its text says why."""


@dataclass(frozen=True)
class Profile:
    """The original program. Times are for a step."""

    survey: Survey
    phases_us: list[float]
    data_cpu_us: float
    cores: float  # For each rank.

    @property
    def step_us(self) -> float:
        return sum(self.phases_us)

    @property
    def is_on_gpu(self) -> bool:
        return self.survey["capability"] is not None

    @property
    def trainers_site(self) -> str | None:
        """The line that starts a Hugging Face trainer, which makes its parts from `TrainingArguments`."""
        is_trainers = self.survey["framework"] == "transformers"
        return next((model["call_site"] for model in self.survey["models"] if is_trainers), None)

    def need_time_in(self, *phases: int) -> None:
        if (share := sum(self.phases_us[phase] for phase in phases) / self.step_us) < SMALLEST_GAIN:
            raise NotWorthTrying(f"Only {share:.0%} of the step is in {' and '.join(PHASES[each] for each in phases)}.")

    def need_models(self, holds: Callable[[Model], bool], reason: str) -> list[Model]:
        if not (models := list(filter(holds, self.survey["models"]))):
            raise NotWorthTrying(reason)
        return models


class Edit(NamedTuple):
    site: str | None  # As `Frame` prints. None for anywhere before training.
    code: str


class Plan(NamedTuple):
    options: Options
    edits: list[Edit]


@dataclass(frozen=True)
class Trial:
    plan: Callable[[Profile], Plan]
    apply: "Callable[[Options], Around | None]"  # Is called as torch is imported.
    rounding: float = 1e-3  # How far it may move a loss, as a fraction.
    touches_data: bool = False
    is_slow_to_start: bool = False
