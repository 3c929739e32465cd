"""This process's folder in the run. Nothing is written before `open`, so a launcher leaves no folder."""

import json
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import cast

from stepscope.format.about import About, StageFacts
from stepscope.format.layout import ABOUT_FILE, NOTES_LOG, SAMPLES_FILE, STEP_LOG, Busy, appearing_whole
from stepscope.format.notes import CompilationNote, Note, WarningNote
from stepscope.format.privacy import safe_urls
from stepscope.format.samples import Account
from stepscope.record.output import describe, run_folder
from stepscope.record.output.compilations import Compilations
from stepscope.record.output.step_log import StepLog
from stepscope.record.settings import Settings
from stepscope.record.system import launcher
from stepscope.text import printable

_MOST_WARNINGS = 100


class RankFolder:
    def __init__(self, out: Path, name: str, owner: str) -> None:
        self.path: Path | None = None
        self.about: About = {}
        self.log: StepLog | None = None  # While the folder is open, and can be written.
        self.is_broken = False
        self._out, self._name, self._owner = out, name, owner
        self._warnings: list[str] = []
        self._compilations = Compilations()
        self._written_about = ""
        self._earlier_accounts: object = None

    def earlier_counts(self) -> dict[str, int]:
        """The steps that an earlier process logged for this rank of this run, as under `ddp_spawn`."""
        if describe.is_distributed():
            self.path = run_folder.owned_folder(self._out, self._name, describe.rank_and_size()[0], self._owner)
        if self.path is None:
            return {}
        return StepLog(self.path / STEP_LOG, self._earlier_about(self.path).get("stages", [])).counts()

    def open(self, settings: Settings) -> Path:
        about = self.about = describe.describe_process(asdict(settings))
        path = self.path or run_folder.claim_folder(
            self._out, self._name, about["rank"], about["world_size"], self._owner
        )
        earlier = self._earlier_about(path)
        about["owner"], about["stages"] = self._owner, earlier.get("stages", [])
        about["started_ns"] = earlier.get("started_ns", time.time_ns())
        about["stage_facts"] = earlier.get("stage_facts", {})
        self.path, self.log = path, StepLog(path / STEP_LOG, about["stages"])
        self._earlier_accounts = run_folder.read_json(path / SAMPLES_FILE).get("accounts")
        self.write_about({})
        launcher.tell_launcher(f"run {path.parent}")
        for text in self._warnings:
            self.note(WarningNote(note="warning", text=text))
        self.note_compilations([])
        return path

    def describe_again(self, settings: Settings, untimed_device: str | None) -> None:
        """A rank's folder is made before the program has chosen its devices and threads."""
        self.about.update(describe.describe_choices(asdict(settings)))
        if untimed_device is not None:
            self.about["untimed_device"] = untimed_device

    def write_about(self, stage_facts: dict[str, StageFacts]) -> None:
        known = self.about["stage_facts"]
        for stage, facts in stage_facts.copy().items():
            known[stage] = known.get(stage, {}) | facts.copy()
        text = json.dumps(self.about)
        if self.path is not None and text != self._written_about:
            with suppress(Busy):
                run_folder.write_json(self.path / ABOUT_FILE, json.loads(text))
                self._written_about = text

    def write_account(self, account: Account) -> None:
        assert self.path is not None
        earlier = self._earlier_accounts if isinstance(self._earlier_accounts, list) else []
        with suppress(Busy), appearing_whole(self.path / SAMPLES_FILE) as draft:
            draft.write_text(json.dumps({"accounts": [*earlier, account]}, separators=(",", ":")))

    def note(self, note: Note) -> None:
        if self.path is not None and self.log is not None:
            try:
                with (self.path / NOTES_LOG).open("a") as file:
                    file.write(json.dumps(note) + "\n")
            except OSError as error:
                self.cannot_write(error)

    def note_compilations(self, notes: list[CompilationNote]) -> None:
        if not self._compilations.add(notes):
            self.warn("torch.compile did more than the run can list, so the later compilations are only timed.")
        if self.path is not None and self.log is not None:
            for note in self._compilations.take(self.path):
                self.note(note)

    def warn(self, text: str, error: BaseException | str | None = None, aloud: bool = True) -> None:
        """Another's message may hold anything, so it goes to standard error alone, and the run keeps its type."""
        kept = safe_urls(f"{text} ({type(error).__name__})" if isinstance(error, BaseException) else text)
        if kept in self._warnings or len(self._warnings) >= _MOST_WARNINGS:
            return
        self._warnings.append(kept)
        if aloud:
            cause = "" if error is None else f" ({error if isinstance(error, str) else repr(error)})"
            self.say(text + cause)
        self.note(WarningNote(note="warning", text=kept))

    def say(self, text: str) -> None:
        with suppress(OSError, ValueError):
            print(f"stepscope: {printable(safe_urls(text))}", file=sys.stderr, flush=True)

    def cannot_write(self, error: OSError) -> None:
        if not self.is_broken:
            launcher.tell_launcher(launcher.TOLD_USER)
            self.give_up(f"Cannot write to {self._out}: {error.strerror or type(error).__name__}.")

    def give_up(self, cause: str, error: BaseException | None = None) -> None:
        self.is_broken, self.log = True, None
        self.warn(f"{cause} The program goes on, unrecorded.", error)

    def _earlier_about(self, path: Path) -> About:
        return cast(About, run_folder.read_json(path / ABOUT_FILE))
