"""The runs and traces under TensorBoard's log folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stepscope.errors import InputError
from stepscope.format.layout import RANK_PREFIX, RUN_FILE
from stepscope.read import files
from stepscope.read.files import Entry

_TRACE = re.compile(r".*\.pt\.trace\.json(\.gz)?")  # As `tensorboard_trace_handler` names them.
_DEEPEST = 12


class Profile(NamedTuple):
    name: str  # Its path below the log folder.
    kind: str  # run, traces or trace
    path: str
    modified: float
    version: str  # Changes whenever its files do.
    files: list[Entry]


def profiles(logdir: str) -> list[Profile]:
    """The newest first. Nothing is listed that would have a reader follow a link out of `logdir`."""
    if not logdir:
        return []
    top = logdir if files.is_url(logdir) else os.path.realpath(os.path.expanduser(logdir))
    found = list(_search(top, top, "", 0))
    return sorted(found, key=lambda profile: (-profile.modified, profile.kind == "trace", profile.name))


def _search(top: str, folder: str, name: str, depth: int) -> Iterator[Profile]:
    entries = _listing(folder)
    folders = [entry for entry in entries if entry.is_folder and _is_inside(top, entry)]
    if any(entry.name == RUN_FILE for entry in entries) and any(each.name.startswith(RANK_PREFIX) for each in folders):
        entries += [entry for each in folders for entry in _listing(each.path)]
        if all(_is_inside(top, entry) for entry in entries):
            yield _profile(name or files.name_of(top), "run", folder, entries)
        return
    traces = [each for each in entries if _TRACE.fullmatch(each.name) and not each.is_folder and _is_inside(top, each)]
    for trace in traces:
        yield _profile(f"{name}/{trace.name}".lstrip("/"), "trace", trace.path, [trace])
    if len(traces) > 1:
        yield _profile(f"{name or files.name_of(top)}/", "traces", folder, traces)
    for below in folders if depth < _DEEPEST else ():
        # A link to a folder inside would only list the same things again, or for ever.
        if not _is_link(below):
            yield from _search(top, below.path, f"{name}/{below.name}".lstrip("/"), depth + 1)


def _profile(name: str, kind: str, path: str, entries: list[Entry]) -> Profile:
    contents = [entry for entry in entries if not entry.is_folder]
    modified = max(entry.modified for entry in contents)
    shown = os.fsencode(name).decode(errors="backslashreplace")
    version = f"{len(contents)}-{sum(entry.size for entry in contents)}-{modified}"
    return Profile(shown, kind, path, modified, version, contents)


def _listing(folder: str) -> list[Entry]:
    try:
        return files.listing(folder)
    except InputError:
        return []


def _is_inside(top: str, entry: Entry) -> bool:
    """For an entry of a folder that is itself inside."""
    return not _is_link(entry) or Path(entry.path).resolve().is_relative_to(top)


def _is_link(entry: Entry) -> bool:
    return not files.is_url(entry.path) and Path(entry.path).is_symlink()
