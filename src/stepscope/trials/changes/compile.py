"""Compile each model in place, which leaves the names in its checkpoints as they are."""

from typing import TYPE_CHECKING, Any

from stepscope.format.step_log import BACKWARD, FORWARD
from stepscope.trials.changes.hooks import change_models
from stepscope.trials.changes.trial import Edit, Plan, Profile, Trial
from stepscope.trials.messages import Options

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around


def plan(profile: Profile) -> Plan:
    models = profile.need_models(lambda model: not model["is_compiled"], "No model runs eagerly.")
    profile.need_time_in(FORWARD, BACKWARD)
    codes = {False: "model.compile()", True: "model.forward = torch.compile(model.forward)"}
    note = "{}  # after this line, for its {}"
    return Plan({}, [Edit(each["site"], note.format(codes[each["is_torchs"]], each["type"])) for each in models])


def apply(_: Options) -> "Around":
    return change_models(_compile)


def _compile(model: Any) -> None:
    """`compile()` does nothing to a class of torch's own, such as `Sequential`."""
    import torch

    if type(model).forward.__module__.startswith("torch."):
        model.forward = torch.compile(model.forward)
    else:
        model.compile()


TRIAL = Trial(plan, apply, rounding=1e-2, is_slow_to_start=True)
