from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepscope.analysis.recording import Recording
from stepscope.analysis.time.stalls import stall_rows
from stepscope.format.notes import Frame
from stepscope.format.step_log import DISTURBED, WARMUP
from stepscope.tables.stalls import StallRow
from support.evidence import clock

COUNT = 300


def at(changes, usual=0):
    values = np.full(COUNT, usual)
    for steps, value in changes.items():
        values[steps if isinstance(steps, int) else list(steps)] = value
    return values


def glimpse(step, elapsed_us, function, phase="other", usual_us=10_000):
    stack = [Frame("train.py", 7, function, True, False), Frame("socket.py", 99, "recv", False, False)]
    times = {"elapsed_us": elapsed_us, "usual_us": usual_us}
    return {"note": "stall", "stage": "train", "step": step, "phase": phase, "stack": stack, **times}


def stalls(steps, notes=(), **about):
    return stall_rows(Recording(0, {"rank": 0, **about}, list(notes), steps, []))


def stalled(steps, **about):
    return [row.step for row in stalls(steps, **about)]


def test_a_stall_has_its_step_phase_and_the_users_line():
    steps = clock(COUNT, forward=10_000, other=at({170: 1e6}))
    rows = stalls(steps, [glimpse(170, 200_000, "upload")])
    assert rows == [StallRow(0, "train", 170, 1_010_000, 10_000, "other", "train.py:7 in upload", True, "train.py", 7)]


def test_the_line_that_held_the_thread_longest_is_named():
    notes = [glimpse(9, 150_000, "log"), glimpse(9, 400_000, "save"), glimpse(9, 900_000, "save")]
    notes.append(glimpse(9, 1_000_000, "log"))
    [row] = stalls(clock(COUNT, forward=10_000, other=at({9: 1e6})), notes)
    assert row.where == "train.py:7 in save"


def test_a_stall_that_nobody_saw_has_no_line():
    [row] = stalls(clock(COUNT, forward=10_000, data=at({9: 1e6})))
    assert (row.phase, row.where) == ("data", None)


@pytest.mark.parametrize(("usual_us", "slow_us"), [(1_000, 150_000), (1e6, 2.5e6)])
def test_a_step_must_be_both_many_times_and_much_longer(usual_us, slow_us):
    assert stalled(clock(COUNT, forward=at({100: slow_us}, usual_us))) == []


def test_warm_up_is_no_stall_but_a_later_compilation_is():
    slow = (0, 1, 200)
    assert stalled(clock(COUNT, forward=at({slow: 5e6}, 10_000), kind=at({slow: WARMUP}))) == [200]


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.integers(16, COUNT - 16), st.booleans())
def test_a_lasting_change_is_no_stall(step, slower):
    changed = range(step, COUNT) if slower else range(step)
    assert stalled(clock(COUNT, forward=at({changed: 1e6}, 10_000))) == []


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.sets(st.integers(0, COUNT - 1), max_size=7))
def test_every_planted_stall_is_found(planted):
    noise = np.random.default_rng(0).uniform(5_000, 30_000, COUNT)
    assert stalled(clock(COUNT, forward=noise, backward=at({tuple(planted): 4e5}))) == sorted(planted)


def test_an_epochs_ordinary_start_is_no_stall_but_an_unusual_one_is():
    starts = (0, 60, 120, 180, 240)
    data = at({starts: 1e6, 180: 9e6})
    assert stalled(clock(COUNT, forward=10_000, data=data, starts_epoch=at({starts: 1}), kind=at({0: WARMUP}))) == [180]


def test_a_long_compilation_does_not_excuse_the_second_epochs_start():
    forward = at({0: 60e6, 150: 2e6}, 10_000)
    assert stalled(clock(COUNT, forward=forward, starts_epoch=at({(0, 150): 1}), kind=at({0: WARMUP}))) == [150]


def test_stopping_the_workers_at_each_epochs_end_is_no_stall():
    steps = clock(COUNT, forward=10_000, data=at({(99, 199, 299): 5e5}), starts_epoch=at({(0, 100, 200): 1}))
    assert stalled(steps) == []


def test_waiting_for_another_ranks_profiler_is_no_stall():
    steps = clock(COUNT, backward=at({10: 2e6}, 10_000), kind=at({10: DISTURBED}))
    assert (stalled(steps, world_size=2), stalled(steps, world_size=1)) == ([], [10])


def test_traced_steps_are_judged_against_each_other():
    window = range(5, 10)
    steps = clock(COUNT, forward=at({window: 500_000, 8: 4e6}, 100_000))
    assert stalled(replace(steps, traced=at({window: 1}).astype(bool))) == [8]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_steps_have_no_stalls(count):
    assert stalled(clock(count, forward=[10, 5e6][:count])) == []


def test_a_step_that_never_ended_comes_first_with_its_latest_line():
    notes = [glimpse(COUNT, 3e5, "log"), glimpse(COUNT, 9e6, "wait", "backward")]
    first, second = stalls(clock(COUNT, forward=at({9: 1e6}, 10_000)), notes)
    assert first == StallRow(0, "train", COUNT, 9e6, 10_000, "backward", "train.py:7 in wait", False, "train.py", 7)
    assert second.step == 9


def test_a_first_step_is_given_minutes():
    def hangs(elapsed_us):
        return stalls(clock(0), [glimpse(0, elapsed_us, "init", usual_us=None)])

    assert hangs(70e6) == []
    assert [(row.usual_us, row.ended) for row in hangs(200e6)] == [(None, False)]
