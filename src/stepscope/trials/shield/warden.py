"""The process that stands over one start of a program, and ends all of that program once its own input ends.

Its input is a line of `Orders`, then nothing until it is dismissed. Whatever kills stepscope closes that input too.
"""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypedDict

import psutil

from stepscope import machine
from stepscope.trials.shield import kernel
from stepscope.trials.shield.caches import keep_caches
from stepscope.trials.shield.view import View

KEEP_CACHES = b"k"  # With the dismissal, where the program was not cut off in the midst of filling one.
_NO_SHIELD, _NOT_STARTED = 125, 127
_LOOK_S = 0.1


class Orders(TypedDict):
    command: list[str]
    environment: dict[str, str]
    folder: str
    is_shielded: bool
    keeps_network: bool
    private: str  # For the program's writes.
    shared: str  # For ours.
    caches: str


def main() -> NoReturn:
    orders: Orders = json.loads(sys.stdin.buffer.readline())
    with suppress(OSError):  # Short of memory, Linux then kills a trial before anything of the user's.
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        first = _start(orders)
    except OSError as error:
        _refuse(error)
    status = word = None
    while status is None and word is None:
        if select.select([sys.stdin], [], [], _LOOK_S)[0]:
            word = sys.stdin.buffer.read(1)
        elif (ended := os.waitpid(first, os.WNOHANG))[0]:
            status = _as_a_shell_gives(ended[1])
    while _kill_descendants():
        with suppress(ChildProcessError):
            os.wait()
    if orders["is_shielded"] and (word == KEEP_CACHES or status == 0):
        keep_caches(Path(orders["private"]), Path(orders["caches"]), orders["environment"])
    os._exit(status or 0)


def _start(orders: Orders) -> int:
    """Under a shield, the child is the first process of its namespace, and Linux ends all the others with it."""
    is_unprivileged = orders["is_shielded"] and kernel.leave_the_hosts_namespaces(orders["keeps_network"])
    if sys.platform == "linux":
        kernel.adopt_orphans()
    if child := os.fork():
        return child
    try:
        if orders["is_shielded"]:
            machine.die_with_parent()
            view = View(Path(orders["private"]), is_unprivileged)
            view.enter(Path(orders["folder"]), Path(orders["shared"]), Path(orders["caches"]))
    except OSError as error:
        _refuse(error)
    try:
        program = subprocess.Popen(
            orders["command"],
            env=orders["environment"],
            cwd=orders["folder"],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # A program that signals its own group then does not reach the warden.
        )
    except OSError as error:
        print(f"Cannot start {orders['command'][0]}: {error.strerror}.", flush=True)
        os._exit(_NOT_STARTED)
    while (ended := os.wait())[0] != program.pid:  # Orphans come to the first process.
        pass
    os._exit(_as_a_shell_gives(ended[1]))


def _as_a_shell_gives(wait_status: int) -> int:
    status = os.waitstatus_to_exitcode(wait_status)
    return status if status >= 0 else 128 - status


def _kill_descendants() -> bool:
    found = psutil.Process().children(recursive=True)
    for process in found:
        with suppress(psutil.Error):
            process.send_signal(signal.SIGKILL)
    return bool(found)


def _refuse(error: OSError) -> NoReturn:
    print(
        error.strerror + (f" for {error.filename}" if error.filename else "") if error.strerror else error, flush=True
    )
    os._exit(_NO_SHIELD)


if __name__ == "__main__":
    main()
