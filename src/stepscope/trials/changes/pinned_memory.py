"""Have the loader put batches in memory that a GPU can copy from directly."""

from stepscope.trials.changes.hooks import change_loaders
from stepscope.trials.changes.trial import Edit, NotWorthTrying, Plan, Profile, Trial
from stepscope.trials.messages import Options


def plan(profile: Profile) -> Plan:
    if not profile.is_on_gpu:
        raise NotWorthTrying("It needs a GPU.")
    if (loader := profile.survey["loader"]) is None or loader.get("pin_memory"):
        raise NotWorthTrying("No DataLoader gives batches that are not pinned.")
    is_trainers = profile.survey["framework"] == "transformers"
    code = "TrainingArguments(..., dataloader_pin_memory=True)" if is_trainers else "DataLoader(..., pin_memory=True)"
    return Plan({"site": loader.get("site")}, [Edit(loader.get("site"), code)])


def apply(options: Options) -> None:
    change_loaders(options["site"], pin_memory=True)


TRIAL = Trial(plan, apply)
