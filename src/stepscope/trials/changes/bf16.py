"""Run forward passes under autocast to bfloat16. The weights stay in FP32."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stepscope.format.step_log import BACKWARD, FORWARD
from stepscope.trials.changes.tf32 import AMPERE
from stepscope.trials.changes.trial import Edit, NotWorthTrying, Plan, Profile, Trial
from stepscope.trials.messages import Options

if TYPE_CHECKING:
    from stepscope.record.patches.hook_state import Around, Call


def plan(profile: Profile) -> Plan:
    if profile.is_on_gpu and (profile.survey["capability"] or 0) < AMPERE:
        raise NotWorthTrying("This GPU has no bfloat16.")
    models = profile.need_models(
        lambda model: model["dtype"] == "float32" and not model["is_autocast"], "No model runs in FP32."
    )
    profile.need_time_in(FORWARD, BACKWARD)
    device = models[0]["device"]
    code = f'with torch.autocast("{device}", torch.bfloat16):  # around this call and its loss'
    edits = [Edit(site, code) for site in dict.fromkeys(model["call_site"] for model in models)]
    if profile.survey["framework"] == "lightning":
        edits = [Edit(None, 'Trainer(..., precision="bf16-mixed")')]
    elif profile.survey["framework"] == "transformers":
        on_cpu = ", use_cpu=True" * (device == "cpu")
        edits = [Edit(profile.trainers_site, f"TrainingArguments(..., bf16=True{on_cpu})")]
    return Plan({"device": device}, edits)


def apply(options: Options) -> "Around":
    import torch
    from torch.utils._pytree import tree_map_only

    from stepscope.record.patches.torch_private import hide_from_dynamo

    def as_a_loss_takes_it(result: object) -> object:
        """Autocast works out losses in FP32, and here they are outside it."""
        return tree_map_only(torch.Tensor, lambda each: each.float() if each.dtype == torch.bfloat16 else each, result)

    def around(call: "Call", work: Callable[[], Any]) -> Any:
        if call.kind != "call":
            return work()
        with torch.autocast(options["device"], torch.bfloat16):
            return as_a_loss_takes_it(work())

    hide_from_dynamo(as_a_loss_takes_it, with_callees=True)
    return around


TRIAL = Trial(plan, apply, rounding=3e-2)
