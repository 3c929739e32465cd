"""A rank's files in a run folder. The job may be running, or have been killed in the middle of a write."""

from contextlib import suppress
from typing import Any, cast, get_type_hints

import msgspec
import numpy as np

from stepscope.format.about import About
from stepscope.format.binary_log import Columns, parse
from stepscope.format.layout import ABOUT_FILE, NOTES_LOG, STEP_LOG, WHEREABOUTS_FILE
from stepscope.format.notes import CompilationNote, Note, OutOfMemoryNote, StallNote, WarningNote
from stepscope.format.privacy import safe_command, safe_urls
from stepscope.format.step_log import EPOCH_START, FIELDS, FORMAT_1_FIELDS, KINDS, OTHER, PHASES, TRACED, WARMUP
from stepscope.format.whereabouts import Whereabouts
from stepscope.read import files
from stepscope.read.json_text import json_object
from stepscope.read.mending import mend_members
from stepscope.tables.steps import Floats, Mask, Steps

_COUNTERS = ("compiles", *(name for name, _ in FIELDS[FIELDS.index(("gc_us", "f")) :]))
_ABOUT_TYPES = get_type_hints(About)
_NOTE_TYPES = {"stall": StallNote, "compilation": CompilationNote, "out_of_memory": OutOfMemoryNote}
Damage = dict[str, str]  # A warning for each file that is not whole, by the file's name.


def read_object(path: str) -> dict[str, Any]:
    """Empty for a file that is missing or damaged."""
    with suppress(RecursionError):
        return json_object(files.read_if_there(path))
    return {}


def read_about(folder: str, damage: Damage | None = None) -> About:
    """Gives as much of the file as is sound."""
    path, about = files.join(folder, ABOUT_FILE), {}
    found = whole = read_object(path)
    if not whole:
        with suppress(RecursionError):
            found = json_object(mend_members((files.read_if_there(path) or b"").partition(b"{")[2])[0])
    for key in found.keys() & _ABOUT_TYPES:
        with suppress(msgspec.ValidationError):
            about[key] = msgspec.convert(found[key], _ABOUT_TYPES[key], strict=False)
    if damage is not None and not (whole and about.keys() == whole.keys() & _ABOUT_TYPES):
        damage[ABOUT_FILE] = f"{ABOUT_FILE} is cut short, damaged or missing, so some of what ran is not known."
    if "command" in about:  # Format 1 kept words that may be secret.
        about["command"] = safe_command(about["command"])
    return cast(About, about)


def read_notes(folder: str) -> list[Note]:
    notes = []
    for line in (files.read_if_there(files.join(folder, NOTES_LOG)) or b"").splitlines():
        with suppress(RecursionError, msgspec.ValidationError):
            found = json_object(line)
            note: Any = msgspec.convert(found, _NOTE_TYPES.get(str(found.get("note")), WarningNote))
            notes.append(note | {"text": safe_urls(note["text"])} if "text" in note else note)
    return notes


def read_whereabouts(folder: str) -> Whereabouts | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(read_object(files.join(folder, WHEREABOUTS_FILE)), Whereabouts)
    return None


def read_steps(folder: str, about: About, rank: int, damage: Damage | None = None) -> Steps:
    content = files.read_if_there(path := files.join(folder, STEP_LOG)) or b""
    columns, records, is_torn = parse(content, path, FORMAT_1_FIELDS)
    # A job that is running, or was killed, may well be in the middle of a record.
    if damage is not None and "ended" in about and (is_torn or len(content) < about.get("log_bytes", 0)):
        damage[STEP_LOG] = f"{STEP_LOG} is cut short, so the run's later steps are missing. Copy it again."
    log = _with_every_field(np.frombuffer(records, _record_type(columns)))
    stages = about["stages"] if "stages" in about else _guessed_stages(log)
    # A live job may have begun a stage since `about` was read. A machine that crashed leaves records of zeros.
    whole = (log["stage"] < len(stages)) & (log["kind"] < len(KINDS)) & (log["start_ns"] > 0)
    if not whole.all():
        log = log[whole]
    # A step is logged when it ends, so one that another stage interrupted comes late.
    if (np.diff(log["start_ns"]) < 0).any():
        log = log[_order_in_time(log)]
    host, device = (np.column_stack([log[f"{side}_{phase}_us"] for phase in PHASES]) for side in ("host", "device"))
    host = host.astype(np.float64)
    on_device = ~np.isnan(device).all(axis=1, keepdims=True)
    is_seen = _phases_seen(log, host)
    host = np.where(is_seen, np.nan_to_num(host, copy=False), np.nan)
    return Steps(
        rank=rank,
        stage_names=stages,
        stage=log["stage"].copy(),
        step=log["step"].astype(np.int64),
        kind=log["kind"].copy(),
        traced=log["flags"] & TRACED != 0,
        starts_epoch=log["flags"] & EPOCH_START != 0,
        start_ns=log["start_ns"].copy(),
        samples=log["samples"].astype(np.float64),
        phases_us=np.where(on_device & is_seen, np.nan_to_num(device), host) if on_device.any() else host,
        host_phases_us=host,
        counters={name: log[name].astype(np.float64) for name in _COUNTERS},
    )


def _with_every_field(found: Any) -> Any:
    """A column that the file lacks is NaN, or 0 for a whole number."""
    if found.dtype == _record_type(FIELDS):
        return found
    log = np.zeros(len(found), _record_type(FIELDS))
    for name, code in FIELDS:
        log[name] = found[name] if name in found.dtype.names else np.nan if code in "fd" else 0
    return log


def _guessed_stages(log: Any) -> list[str]:
    training = log["stage"][log["host_backward_us"] > 0][:1]
    return ["train" if each in training else f"stage {each}" for each in range(int(log["stage"].max(initial=0)) + 1)]


def _record_type(columns: Columns) -> "np.dtype[Any]":
    return np.dtype([(name, "<" + code) for name, code in columns])


def _phases_seen(log: Any, host_us: Floats) -> Mask:
    """A phase that a stage's steps show takes no time in a step that lacks it. One that they never show is unknown.

    Warm-up proves nothing: its one fetch may be a look at a batch, before a loop that gets its data unseen.
    """
    is_seen = host_us > 0
    for stage in np.unique(log["stage"]):
        own = log["stage"] == stage
        settled = own & (log["kind"] != WARMUP)
        is_seen[own] |= is_seen[settled].any(axis=0)
    is_seen[:, OTHER] = True
    return is_seen


def _order_in_time(log: Any) -> Any:
    """Each stage keeps its own order, even where the host's clock was set back."""
    start = log["start_ns"].copy()
    for stage in np.unique(log["stage"]):
        own = log["stage"] == stage
        start[own] = np.maximum.accumulate(start[own])
    return np.argsort(start, kind="stable")
