"""How fast the job is going now, and with `log_speed`, the same in whatever the program logs with."""

import math
from collections import deque
from collections.abc import Sequence
from functools import cache

from stepscope.format.step_log import BACKWARD, STEADY
from stepscope.format.throughput import flops_for_a_token
from stepscope.gpus import peak_of
from stepscope.record.marks import TRAIN
from stepscope.record.observers.observer import Observer, Run
from stepscope.record.output.step_log import EndedStep
from stepscope.record.patches.hook_state import hook_state
from stepscope.record.patches.loggers import patch_loggers

_RECENT_STEPS = 20


class SpeedLog(Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._recent: deque[EndedStep] = deque(maxlen=_RECENT_STEPS)
        patch_loggers()
        hook_state.speed = self

    def step_ended(self, step: EndedStep) -> None:
        if step.stage == TRAIN and step.kind == STEADY and not step.traced:
            self._recent.append(step._replace(scalars=None))

    def close(self) -> None:
        hook_state.speed = None

    def give_up(self, error: Exception) -> None:
        self.close()
        self.run.warn("The speed could not be added to the program's logger. The rest goes on.", error)

    def figures(self) -> dict[str, float]:
        if not (steps := list(self._recent.copy())):
            return {}
        return {f"stepscope/{TRAIN}/step_ms": sum(map(_length_us, steps)) / len(steps) / 1e3, **rates(self.run, steps)}


def rates(run: Run, steps: Sequence[EndedStep]) -> dict[str, float]:
    """Of this rank, over some steps of one stage. What is not known is left out."""
    stage, found = steps[0].stage, {}
    for name in ("samples", "tokens"):
        counted = [step for step in steps if getattr(step, name) > 0]
        if us := sum(map(_length_us, counted)):
            found[f"{name}_per_second"] = sum(getattr(step, name) for step in counted) / us * 1e6
    tokens, peak = run.stage_facts(stage).get("tokens"), run.settings.peak_flops or _peak_flops(run.device_names())
    flops = tokens and flops_for_a_token(tokens, trains=steps[0].host_phases_us[BACKWARD] > 0)
    if flops and peak and "tokens_per_second" in found:
        found["mfu"] = flops * found["tokens_per_second"] / peak
    return {f"stepscope/{stage}/{name}": value for name, value in found.items()}


def _length_us(step: EndedStep) -> float:
    return sum(us for us in step.phases_us if not math.isnan(us))


@cache
def _peak_flops(device_names: tuple[str, ...]) -> float | None:
    peaks = [peak for peak in map(peak_of, device_names) if peak]
    return sum(peak.flops_per_second for peak in peaks) if len(peaks) == len(device_names) else None
