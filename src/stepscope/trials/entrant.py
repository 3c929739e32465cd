"""One start of a program that takes turns. Between its turns, all its processes are stopped."""

import json
import os
import re
import selectors
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedRWPair
from pathlib import Path
from typing import Any

import psutil

from stepscope.format.layout import RANK_PREFIX
from stepscope.format.privacy import safe_urls
from stepscope.format.step_log import DATA, OTHER
from stepscope.launch.program import recording_environment
from stepscope.read.rank_folder import read_about
from stepscope.record.marks import TRAIN
from stepscope.record.settings import Settings
from stepscope.trials.interrupts import raise_if_interrupted
from stepscope.trials.messages import BRIEFING, Arrival, Briefing, Lap, Options, Order
from stepscope.trials.shield.shield import Shield

WAITING = 0.1  # The share of a step that shows it to wait for its batch.
_LOOK_S = 0.1
_ERROR = re.compile(r"^(?:\[rank\d+\]: )?((?![\w.]*ChildFailedError)[\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_LONGEST_REASON = 300


class Dropout(Exception):
    """A program takes no more steps. The text completes a sentence that begins with its name."""

    def __init__(self, text: str, program: "Program") -> None:
        super().__init__(text)
        self.program, self.sentence = program, f"{program.label} {text}."


class Crashed(Dropout):
    pass


class Ended(Dropout):
    pass


class OutOfTime(Dropout):
    pass


@dataclass(frozen=True, eq=False)
class Program:
    label: str
    command: Sequence[str]
    stage: str = TRAIN
    changes: Mapping[str, Options] = field(default_factory=dict)


class Entrant:
    def __init__(self, shield: Shield, program: Program, audition: int | None = None) -> None:
        self.program, self.arrivals, self.laps = program, list[Arrival](), list[Lap]()
        folder = Path(tempfile.mkdtemp(dir=shield.shared))
        self.run_folder = folder / "run"
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(str(folder / "gate"))
        self._door.listen()
        self._lines: list[BufferedRWPair] = []
        self._waiting = selectors.DefaultSelector()
        self._waiting.register(self._door, selectors.EVENT_READ)
        self._processes: list[psutil.Process] = []
        self._is_healthy = False
        briefing = Briefing(
            socket=str(folder / "gate"), stage=program.stage, changes=dict(program.changes), audition=audition
        )
        settings = Settings(out=str(folder), name=self.run_folder.name, skip=10**9, steps=0, auto_trace=False)
        ours = recording_environment(settings, guest="stepscope.trials.inside.guest") | {BRIEFING: json.dumps(briefing)}
        same_order_in_sets = {} if audition is None else {"PYTHONHASHSEED": "0"}
        self._ward = shield.start(program.command, same_order_in_sets | dict(os.environ) | ours)

    def __enter__(self) -> "Entrant":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def workers(self) -> int:
        return max(each["workers"] for each in self.arrivals)

    @property
    def lead(self) -> int:
        """The first steps of a turn, which are not timed, as each worker has had the pause to finish a batch.

        A loop with no DataLoader may wait for a thread, at the end of its step. That thread has a batch in hand too.
        """
        phases_us = [lap["phases_us"] for lap in self.laps[2:]]
        data_us, other_us = (sum(each[phase] for each in phases_us) for phase in (DATA, OTHER))
        waits_unseen = not data_us and other_us > WAITING * sum(map(sum, phases_us))
        return 1 + self.workers + waits_unseen

    def take_turn(self, order: Order, deadline: float) -> list[Lap]:
        """Its first turn needs no order, and is its first step. Ranks keep pace, so the steps are the first rank's."""
        self._is_healthy = False
        for line in self._lines:
            with suppress(OSError):
                line.write(json.dumps(order).encode() + b"\n")
                line.flush()
        self._signal(signal.SIGCONT)
        arrivals: list[Arrival] = []
        while not arrivals or len(arrivals) < max(arrivals[0]["world_size"], len(self._lines)):
            arrivals += self._listen(deadline)
        self._signal(signal.SIGSTOP)
        with suppress(psutil.Error):  # A search takes a while, so those that are known were stopped before it.
            self._processes = psutil.Process(self._ward.warden.pid).children(recursive=True)
        self._signal(signal.SIGSTOP)
        self.arrivals, self._is_healthy = sorted(arrivals, key=lambda each: each["rank"]), True
        self.laps += self.arrivals[0]["laps"]
        return self.arrivals[0]["laps"]

    def host_bytes(self) -> int:
        """At its peak so far. Pages that its workers share count once."""
        total = sum(
            max(each["peak_host_bytes"] - each["host_bytes"], 0) for each in self.arrivals if each["host_bytes"]
        )
        for process in self._processes:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
        return total

    def dismiss(self) -> None:
        self._ward.dismiss(keeps_caches=self._is_healthy)

    def close(self) -> None:
        self.dismiss()
        self._ward.close()
        self._door.close()
        self._waiting.close()
        for line in self._lines:
            with suppress(OSError):
                line.close()

    def _listen(self, deadline: float) -> list[Arrival]:
        arrivals = []
        for ready, _ in self._waiting.select(_LOOK_S):
            if ready.data is None:
                with self._door.accept()[0] as connection:
                    line: Any = connection.makefile("rwb")
                    self._lines.append(line)
                    self._waiting.register(connection.fileno(), selectors.EVENT_READ, line)
                continue
            text = b""
            with suppress(OSError):
                text = ready.data.readline()
            if text.endswith(b"\n"):
                arrivals.append(json.loads(text))
            else:
                self._waiting.unregister(ready.fd)
        raise_if_interrupted()
        if not arrivals and (status := self._ward.warden.poll()) is not None:
            raise self._ending(status)
        if not arrivals and time.monotonic() > deadline:
            raise OutOfTime(f"had taken {self._progress()} when its time was up", self.program)
        return arrivals

    def _ending(self, status: int) -> Dropout:
        if status == 0:
            return Ended(f"ended after {self._progress()}", self.program)
        output = self._ward.output().strip()
        said = safe_urls([output.rpartition("\n")[2], *_ERROR.findall(output)][-1])[:_LONGEST_REASON].rstrip(".")
        if status == 128 + signal.SIGKILL:
            return Crashed("was killed, as happens when memory runs out", self.program)
        return Crashed(f"failed with status {status}" + f": {said}" * bool(said), self.program)

    def _progress(self) -> str:
        stage = self.program.stage
        if self.laps:
            return f"too few {stage} steps"
        abouts = (read_about(str(folder)) for folder in self.run_folder.glob(f"{RANK_PREFIX}*"))
        other = next((name for about in abouts for name in about.get("stages", []) if name != stage), None)
        return f"no {stage} step" + f" (to time its {other} steps, pass --stage {other})" * bool(other)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            with suppress(psutil.Error):
                process.send_signal(number)
