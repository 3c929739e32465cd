"""Load batches in more worker processes, and keep those between epochs."""

import math

from stepscope.format.step_log import DATA
from stepscope.trials.changes.hooks import change_loaders
from stepscope.trials.changes.trial import Edit, NotWorthTrying, Plan, Profile, Trial
from stepscope.trials.messages import Options

_FEWEST, _MOST = 2, 16  # One worker would hide that a stream is not sharded.
_HEADROOM = 1.25


def plan(profile: Profile) -> Plan:
    if (loader := profile.survey["loader"]) is None:
        raise NotWorthTrying("No DataLoader feeds the steps.")
    profile.need_time_in(DATA)
    workers, wait_us = loader.get("workers", 0), profile.phases_us[DATA]
    making_us = workers * profile.step_us or wait_us
    computing_us = (loader.get("worker_cpu_us") if workers else profile.data_cpu_us) or making_us
    enough = math.ceil(_HEADROOM * making_us / max(profile.step_us - wait_us, 1))
    fitting = round(profile.cores * making_us / min(computing_us, making_us))  # A worker that waits needs no core.
    wanted = max(min(enough, fitting, _MOST), workers, _FEWEST)
    if wanted == workers and loader.get("persistent_workers"):
        raise NotWorthTrying("There are no cores for more workers.")
    code = f"DataLoader(..., num_workers={wanted}, persistent_workers=True)"
    if profile.survey["framework"] == "transformers":
        code = f"TrainingArguments(..., dataloader_num_workers={wanted}, dataloader_persistent_workers=True)"
    return Plan({"site": loader.get("site"), "workers": wanted}, [Edit(loader.get("site"), code)])


def apply(options: Options) -> None:
    change_loaders(options["site"], num_workers=options["workers"], persistent_workers=True)


TRIAL = Trial(plan, apply, touches_data=True)
