"""Compile each model in place, which leaves the names in its checkpoints as they are."""

from typing import TYPE_CHECKING

from stepscope.format.step_log import BACKWARD, FORWARD
from stepscope.trials.changes.hooks import change_models
from stepscope.trials.changes.trial import Edit, Plan, Profile, Trial
from stepscope.trials.messages import Options

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around


def plan(profile: Profile) -> Plan:
    models = profile.need_models(lambda model: not model["is_compiled"], "No model runs eagerly.")
    profile.need_time_in(FORWARD, BACKWARD)
    code = "model.compile()  # after this line, for its {}"
    return Plan({}, [Edit(model["site"], code.format(model["type"])) for model in models])


def apply(_: Options) -> "Around":
    return change_models(lambda model: model.compile())


TRIAL = Trial(plan, apply, rounding=1e-2, is_slow_to_start=True)
