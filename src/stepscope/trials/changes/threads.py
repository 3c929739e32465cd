"""Give operators as many threads as there are cores for, or where they have that, half as many."""

import sys

from stepscope.trials.changes.trial import Edit, NotWorthTrying, Plan, Profile, Trial
from stepscope.trials.messages import Options


def plan(profile: Profile) -> Plan:
    if profile.is_on_gpu:
        raise NotWorthTrying("The model runs on a GPU.")
    threads, fitting = profile.survey["threads"], max(int(profile.cores), 1)
    if not (wanted := threads // 2 if threads == fitting else fitting):
        raise NotWorthTrying("It has one thread, and one core.")
    return Plan({"threads": wanted}, [Edit(profile.survey["threads_site"], f"torch.set_num_threads({wanted})")])


def apply(options: Options) -> None:
    import torch

    set_threads = torch.set_num_threads

    def set_ours(nthreads: int) -> None:
        is_torchs = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")  # As in a loader's worker.
        set_threads(nthreads if is_torchs else options["threads"])

    set_threads(options["threads"])
    torch.set_num_threads = set_ours


TRIAL = Trial(plan, apply)
