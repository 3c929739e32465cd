"""Sets up a process of a program that takes turns. It is imported as that process starts."""

import json
import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from stepscope.record.sampling.whole_job import WholeJob
from stepscope.record.system.imports import when_imported
from stepscope.trials.messages import BRIEFING, Briefing


def start() -> None:
    WholeJob.is_held = True  # Samples of start-up and warm-up would blur the lines.
    when_imported("torch", partial(_set_up, json.loads(os.environ[BRIEFING])))


def _set_up(briefing: Briefing, _: ModuleType) -> None:
    from stepscope.record.patches.hook_state import Call, hook_state
    from stepscope.record.patches.torch_private import hide_from_dynamo
    from stepscope.trials.changes import TRIALS
    from stepscope.trials.inside.audition import Audition
    from stepscope.trials.inside.gate import Gate
    from stepscope.trials.inside.survey import Surveyor

    audition = surveyor = None
    if briefing["audition"] is not None:
        audition, surveyor = Audition(briefing["audition"]), Surveyor()
    applied = [TRIALS[name].apply(options) for name, options in briefing["changes"].items()]
    arounds = [*filter(None, applied), *(each.around for each in (surveyor, audition) if each)]

    def around_all(call: Call, work: Callable[[], Any]) -> Any:
        for around in arounds:
            work = partial(around, call, work)
        return work()

    for function in (around_all, *arounds):
        hide_from_dynamo(function, with_callees=False)
    hook_state.around = around_all if arounds else None
    hook_state.after_step = Gate(briefing, surveyor, audition).step_ended
