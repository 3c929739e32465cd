"""Keep images with their channels innermost, as convolutions work on them."""

from typing import TYPE_CHECKING

from stepscope.format.step_log import BACKWARD, FORWARD
from stepscope.trials.changes.hooks import change_models
from stepscope.trials.changes.trial import Edit, Plan, Profile, Trial
from stepscope.trials.messages import Options

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around


def plan(profile: Profile) -> Plan:
    models = profile.need_models(lambda model: model["has_convolutions"], "No model has convolutions.")
    profile.need_time_in(FORWARD, BACKWARD)
    code = "model.to(memory_format=torch.channels_last)  # after this line, for its {}"
    return Plan({}, [Edit(model["site"], code.format(model["type"])) for model in models])


def apply(_: Options) -> "Around":
    import torch

    return change_models(lambda model: model.to(memory_format=torch.channels_last))


TRIAL = Trial(plan, apply, rounding=1e-2)
