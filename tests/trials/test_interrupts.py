"""Wherever an interrupt lands, `race` and `tune` end, and leave nothing running."""

import signal
import sys
import time
from contextlib import contextmanager
from subprocess import Popen

import psutil
import pytest

from stepscope.cli.turns import watching
from stepscope.trials.entrant import Entrant, Program
from stepscope.trials.messages import Order
from stepscope.trials.shield.shield import Protection, Shield, shield

UNSHIELDED = Protection(is_shielded=False)
IDLE = Program("idle", ["sleep", "60"])


@contextmanager
def signalled_as_a_warden_starts(number):
    """It runs, but has no orders yet, and nobody holds it."""

    def follow(frame, event, _):
        if (event, frame.f_code, frame.f_back.f_code) == ("return", Popen.__init__.__code__, Shield.start.__code__):
            signal.raise_signal(number)

    sys.setprofile(follow)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.fixture(autouse=True)
def nothing_is_left():
    """A job in the background ignores Ctrl-C."""
    handler, children = signal.signal(signal.SIGINT, signal.default_int_handler), psutil.Process().children()
    yield
    signal.signal(signal.SIGINT, handler)
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_as_a_program_starts(number):
    with (
        shield(UNSHIELDED) as shielded,
        watching(60, UNSHIELDED) as watch,
        signalled_as_a_warden_starts(number),
        Entrant(shielded, IDLE) as entrant,
    ):
        entrant.take_turn(Order(), time.monotonic() + 30)
    assert watch.was_interrupted


def test_while_the_shield_is_tried_out():
    with pytest.raises(KeyboardInterrupt), signalled_as_a_warden_starts(signal.SIGINT), shield(UNSHIELDED):
        pass


def test_a_second_interrupt_does_not_cut_the_tidying_short():
    with shield(UNSHIELDED) as shielded, watching(60, UNSHIELDED) as watch, Entrant(shielded, IDLE) as entrant:
        try:
            signal.raise_signal(signal.SIGINT)
            entrant.take_turn(Order(), time.monotonic() + 30)
        finally:
            signal.raise_signal(signal.SIGINT)
            entrant.close()
            status = entrant._ward.warden.returncode
    assert (watch.was_interrupted, status) == (True, 0)


def test_a_job_that_ignores_ctrl_c_goes_on():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with watching(60, UNSHIELDED) as watch:
        signal.raise_signal(signal.SIGINT)
    assert not watch.was_interrupted
