"""What a path means. One walk goes down from it, level by level, and lists no folder twice."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

from stepscope.errors import InputError
from stepscope.format.layout import DEFAULT_OUT
from stepscope.read import files
from stepscope.read.files import INSIDE, Entry
from stepscope.read.kineto.peek import Peek, peek
from stepscope.read.locate.dumps import dumps_among, source_of_dumps
from stepscope.read.locate.runs import Run, as_run, newest_runs, source_of_run
from stepscope.read.locate.source import Source
from stepscope.read.locate.traces import source_of_traces

_DEPTH = 4  # How far below the path a run or a trace is looked for.
_MOST_FOLDERS = 20_000
_TRACE_NAME = re.compile(r".*\.(json|trace|gz|zip)", re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r".*\.(zip|tgz|tar|tar\.\w+)", re.IGNORECASE)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def find(path: str | None) -> Source:
    """The newest job at `path`."""
    return find_newest(path, 1)[0]


def find_newest(path: str | None, count: int) -> list[Source]:
    """Up to `count` runs, the newest first. Of traces from elsewhere, only the newest job is given."""
    top = _top(path)
    listing = cache(lambda folder: files.listing(folder) if folder == top.path else _if_allowed(folder))
    runs, traces = _walk(top, listing) if top.is_folder else ([], {top: _peek(top)})
    has_traces = any(isinstance(found, Peek) for found in traces.values())
    if not (runs or has_traces) and (dumps := dumps_among(listing(top.path) if top.is_folder else [top])):
        return [source_of_dumps(top.path.removesuffix(INSIDE), dumps)]
    if not runs:
        return [source_of_traces(top.path.removesuffix(INSIDE), traces)]
    chosen = newest_runs(runs, count)
    _each(listing, (folder for parts, _ in chosen for run in parts for folder in run.ranks.values()))
    return [source_of_run(top.path, parts, strangers, listing) for parts, strangers in chosen]


def find_among(folder: str, traces: list[Entry]) -> Source:
    """The newest job of just these traces, whatever else their folder holds."""
    return source_of_traces(folder, dict(zip(traces, _each(_peek, traces), strict=True)))


def _top(path: str | None) -> Entry:
    wanted = DEFAULT_OUT if path is None else path
    top = files.look_up(wanted if files.is_url(wanted) else os.path.abspath(os.path.expanduser(wanted)))  # noqa: PTH100
    if top is not None:
        return top
    if path is None:
        raise InputError(f"There is no {DEFAULT_OUT} folder here. Record a run with `stepscope run`, or give a path.")
    raise InputError(f"{path} does not exist. Give a run folder, a trace file or a folder of traces.")


def _walk(top: Entry, listing: Callable[[str], list[Entry]]) -> tuple[list[Run], dict[Entry, Peek | InputError]]:
    """The runs at the first level that has any, or else what may be traces, down to the first level with a true one."""
    folders, traces = [top], dict[Entry, Peek | InputError]()
    for _ in range(_DEPTH + 1):
        if runs := [run for run in _each(partial(as_run, listing=listing), folders) if run]:
            return runs, {}
        entries = [each for folder in folders for entry in listing(folder.path) for each in _unpacked(entry, listing)]
        is_all_of_an_archive = top.path.endswith(INSIDE) and len(entries) == 1
        named = [
            one for one in entries if not one.is_folder and (is_all_of_an_archive or _TRACE_NAME.fullmatch(one.name))
        ]
        # A folder of logs often has a JSON file of settings above its runs.
        traces = dict(zip(named, _each(_peek, named), strict=True)) or traces
        if any(isinstance(found, Peek) for found in traces.values()):
            break
        folders = [entry for entry in entries if entry.is_folder][:_MOST_FOLDERS]
    return [], traces


def _unpacked(entry: Entry, listing: Callable[[str], list[Entry]]) -> list[Entry]:
    is_archive = not entry.is_folder and _ARCHIVE_NAME.fullmatch(entry.name) and INSIDE not in entry.path
    return (listing(entry.path + INSIDE) if is_archive else []) or [entry]


def _if_allowed(folder: str) -> list[Entry]:
    with suppress(InputError):
        return files.listing(folder)
    return []


def _peek(entry: Entry) -> Peek | InputError:
    try:
        return peek(entry.path)
    except InputError as error:
        return error


def _each(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """On threads, since an object store takes its time over each request."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))
