"""Starts the user's program with the recorder inside, and stands in for it until it ends."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stepscope import machine
from stepscope.errors import UsageError
from stepscope.format.layout import EXIT_FILE, RUN_FILE, appearing_whole
from stepscope.launch.child import GUEST, SETTINGS
from stepscope.launch.signals import wait_for
from stepscope.record.settings import Settings
from stepscope.record.system import launcher

_SITE = Path(__file__).with_name("site")
_NO_TORCH = (
    "No step was found: no Python process of the program imported torch. If one did, it ran in a container, on "
    "another host, before Python 3.10, or with -I, -E or -S. Put `stepscope run` right in front of that Python."
)


@dataclass(frozen=True)
class Outcome:
    status: int  # Below 0 for a signal.
    runs: list[Path]  # More than one where the program trained several times, in processes of the same rank.
    why_no_run: str | None


def launch(command: list[str], settings: Settings) -> Outcome:
    settings = settings.named()
    out, began_s = settings.local_out, time.time()
    if not settings.is_remote:
        settings = replace(settings, out=str(out))  # The program may change its directory.
    with tempfile.NamedTemporaryFile(prefix="stepscope-") as news:
        ours = recording_environment(settings) | {launcher.NEWS_FILE: news.name}
        status = wait_for(child := _start(command, os.environ | ours))
        exit_note = json.dumps({"pid": child.pid, "exited_ns": time.time_ns()})
        lines = os.fsdecode(news.read()).split("\0")
    runs = [Path(line.removeprefix("run ")) for line in dict.fromkeys(lines) if line.startswith("run ")]
    # Ranks on other hosts cannot tell us.
    with suppress(OSError):
        if not runs and (out / str(settings.name) / RUN_FILE).stat().st_mtime >= began_s:
            runs = [out / str(settings.name)]
    # No process can time its own last moments, in which Python frees what it holds.
    for run in runs:
        with suppress(OSError), appearing_whole(run / EXIT_FILE) as draft:
            draft.write_text(exit_note)
    reasons = (reason for seen, reason in launcher.WHY_NO_STEP.items() if seen in lines)
    is_explained = bool(runs) or launcher.TOLD_USER in lines
    return Outcome(status, runs, None if is_explained else next(reasons, _NO_TORCH))


def recording_environment(settings: Settings, guest: str = "") -> dict[str, str]:
    """Has every Python below record. A guest is a module whose `start()` each then calls first."""
    search_path = os.pathsep.join(filter(None, [str(_SITE), os.environ.get("PYTHONPATH")]))
    return {SETTINGS: settings.to_json(), GUEST: guest, "PYTHONPATH": search_path}


def exit_as(status: int) -> None:
    """A shell or a scheduler can tell death by a signal from an exit status."""
    if -status in (signal.SIGINT, signal.SIGTERM):
        signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(128 - status if status < 0 else status)


def _start(command: list[str], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    # Whoever kills us outright means the program.
    die_with_us = machine.die_with_parent if sys.platform == "linux" else None
    try:
        return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=die_with_us)
    except OSError as error:
        raise UsageError(f"Cannot start {command[0]}: {error.strerror}. Check the command after `--`.") from None
