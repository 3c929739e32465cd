"""Let FP32 matrix products use tensor cores."""

from typing import TYPE_CHECKING

from stepscope.trials.changes.hooks import change_models
from stepscope.trials.changes.trial import Edit, NotWorthTrying, Plan, Profile, Trial
from stepscope.trials.messages import Options

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around

AMPERE = 8


def plan(profile: Profile) -> Plan:
    if (profile.survey["capability"] or 0) < AMPERE:
        raise NotWorthTrying("It needs a GPU, from Ampere on.")
    if profile.survey["uses_tf32"]:
        raise NotWorthTrying("It is on already.")
    profile.need_models(lambda model: model["dtype"] == "float32" and not model["is_autocast"], "No model is in FP32.")
    return Plan({}, [Edit(None, 'torch.set_float32_matmul_precision("high")')])


def apply(_: Options) -> "Around":
    import torch

    return change_models(lambda _: torch.set_float32_matmul_precision("high"))


TRIAL = Trial(plan, apply, rounding=1e-2)
