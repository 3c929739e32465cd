"""Update all parameters in one call, or failing that in a few."""

from functools import partial
from typing import Any

from stepscope.format.step_log import OPTIMIZER
from stepscope.trials.changes.hooks import change_arguments
from stepscope.trials.changes.trial import Edit, NotWorthTrying, Plan, Profile, Trial
from stepscope.trials.messages import Options


def plan(profile: Profile) -> Plan:
    profile.need_time_in(OPTIMIZER)
    switches, edits = {}, []
    for each in profile.survey["optimizers"]:
        can_batch = each.get("can_foreach") and not each.get("foreach")
        if each.get("is_torchs") and not each.get("fused") and (each.get("can_fuse") or can_batch):
            switch = switches[each["type"]] = "fused" if each.get("can_fuse") else "foreach"
            code = f"{each['type']}(..., {switch}=True)"
            if each["type"] == "AdamW" and profile.trainers_site and each.get("site") == profile.trainers_site:
                code = 'TrainingArguments(..., optim="adamw_torch_fused")'
            edits.append(Edit(each.get("site"), code))
    if not edits:
        raise NotWorthTrying("No optimizer has a faster path that is not yet on.")
    return Plan(switches, edits)


def apply(options: Options) -> None:
    import torch

    for name, switch in options.items():
        change_arguments(getattr(torch.optim, name), partial(_switch_on, switch))


def _switch_on(switch: str, arguments: dict[str, Any]) -> None:
    arguments.update({"foreach": None, switch: True})


TRIAL = Trial(plan, apply)
