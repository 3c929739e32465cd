"""Have cuDNN time its algorithms for each shape of convolution, and keep the fastest."""

from typing import TYPE_CHECKING

from stepscope.trials.changes.hooks import change_models
from stepscope.trials.changes.trial import Edit, NotWorthTrying, Plan, Profile, Trial
from stepscope.trials.messages import Options

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around


def plan(profile: Profile) -> Plan:
    if not profile.is_on_gpu:
        raise NotWorthTrying("It needs a GPU.")
    if profile.survey["uses_cudnn_benchmark"]:
        raise NotWorthTrying("It is on already.")
    profile.need_models(lambda model: model["has_convolutions"], "No model has convolutions.")
    return Plan({}, [Edit(None, "torch.backends.cudnn.benchmark = True")])


def apply(_: Options) -> "Around":
    import torch

    return change_models(lambda _: setattr(torch.backends.cudnn, "benchmark", True))


TRIAL = Trial(plan, apply, rounding=1e-2)
