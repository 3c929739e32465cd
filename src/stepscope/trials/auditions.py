"""A program's first steps, alone and seeded: what it computes, what it takes, and what it is made of."""

import time
from dataclasses import dataclass
from statistics import fmean, median

from stepscope import machine
from stepscope.format.step_log import PHASES
from stepscope.trials.changes.trial import Profile
from stepscope.trials.entrant import Entrant, Program
from stepscope.trials.messages import CHECKED_STEPS, Conduct, Order
from stepscope.trials.shield.shield import Shield

_PROFILED_STEPS, _PROFILED_S, _MOST_TURNS = 4, 1.0, 4


@dataclass(frozen=True)
class Audition:
    conduct: Conduct
    profile: Profile
    peak_bytes: int  # On the GPU, where there is one.
    setup_us: float  # What its first steps take beyond later ones.
    took_s: float


def audition(shield: Shield, program: Program, deadline: float, seed: int = 0) -> Audition:
    began = time.monotonic()
    with Entrant(shield, program, audition=seed) as entrant:
        entrant.take_turn(Order(), deadline)
        entrant.take_turn(Order(steps=CHECKED_STEPS), deadline)
        first, until = entrant.laps.copy(), time.monotonic() + _PROFILED_S
        lead, later = entrant.lead, []
        for _ in range(1 if program.changes else _MOST_TURNS):
            count = max(_PROFILED_STEPS, entrant.arrivals[0]["backlog"] * (not program.changes))
            later += entrant.take_turn(Order(steps=lead + count), deadline)[lead:]
            if time.monotonic() > until:
                break
        arrival, host_bytes = entrant.arrivals[0], entrant.host_bytes()
        device_bytes = max(each["peak_device_bytes"] or 0 for each in entrant.arrivals)
    assert arrival["conduct"] is not None and arrival["survey"] is not None
    steady = [lap for lap in later if not lap["compiles"]] or later
    profile = Profile(
        survey=arrival["survey"],
        phases_us=[fmean(lap["phases_us"][phase] for lap in steady) for phase in range(len(PHASES))],
        data_cpu_us=fmean(lap["data_cpu_us"] for lap in steady),
        cores=machine.usable_cores() / arrival["world_size"],
    )
    usual_us = max(median(sum(lap["phases_us"]) for lap in first), profile.step_us)
    setup_us = sum(sum(lap["phases_us"]) - usual_us for lap in first + later if lap["number"] < 2 or lap["compiles"])
    return Audition(arrival["conduct"], profile, device_bytes or host_bytes, setup_us, time.monotonic() - began)
