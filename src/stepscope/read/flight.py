"""A dump of torch's flight recorder: the collectives that one rank issued last."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from stepscope.errors import InputError
from stepscope.format.notes import Frame, line_of
from stepscope.read import files
from stepscope.read.plain_pickle import plain_data
from stepscope.text import size

# As torch names them, and as torchtitan does.
DUMP_NAME = re.compile(r"(?:.*[_-])?(?:rank|trace)[_-]?([0-9]{1,7})(?:\.(?:pkl|pickle))?")
_LIBRARY = re.compile(r"-packages/|/lib/python3|/stepscope/(record|integrations)/|^<")
_LARGEST = 200_000_000
_MOST_KEPT, _KEPT_BEFORE, _DEEPEST = 256, 16, 200


class Issued(NamedTuple):
    group: str  # Its name, which is the same on each of its ranks.
    description: str
    number: int | None  # In its group. None for a send or a receive.
    name: str
    shapes: str
    is_pending: bool
    frame: Frame | None


class Flight(NamedTuple):
    issued: list[Issued]  # The first that is pending, with some around it. With none, the last.
    groups: set[str]  # In which it has issued a collective.
    members: dict[str, list[int]]  # Of the groups for which the dump says.


class _Entry(msgspec.Struct):
    process_group: tuple[str, str]
    profiling_name: str
    collective_seq_id: int = 0
    seq_id: int = 0  # Before torch 2.4.
    is_p2p: bool = False
    retired: bool = False
    state: str = ""
    input_sizes: Any = ()
    input_dtypes: Any = ()
    frames: Any = ()

    @property
    def is_pending(self) -> bool:
        return not self.retired and self.state != "completed"


def read_flight(path: str) -> Flight:
    with files.opened(path) as file:
        content = file.read(_LARGEST + 1)
    try:
        if len(content) > _LARGEST:
            raise ValueError(f"it is over {size(_LARGEST)}")
        dump = plain_data(content)
        entries = msgspec.convert(dump.get("entries", []), list[_Entry])
        first = next((index for index, each in enumerate(entries) if each.is_pending), None)
        kept = entries[-_MOST_KEPT:] if first is None else entries[max(first - _KEPT_BEFORE, 0) :][:_MOST_KEPT]
        groups = {each.process_group[0] for each in entries if not each.is_p2p}
        return Flight([*map(_issued, kept)], groups, _members(dump.get("pg_config", {})))
    except (ValueError, AttributeError, LookupError, TypeError) as error:
        raise InputError(f"{path} is no dump of torch's flight recorder that can be read: {error}.") from None


def _issued(entry: _Entry) -> Issued:
    sizes = msgspec.convert(entry.input_sizes[:4], list[list[int]])
    types = msgspec.convert(entry.input_dtypes[:4], list[str]) or [""] * len(sizes)
    stack = [
        Frame(*msgspec.convert((each["filename"], each["line"], each["name"]), tuple[str, int, str]), True, False)
        for each in entry.frames[:_DEEPEST]
    ]
    return Issued(
        *entry.process_group,
        number=None if entry.is_p2p else entry.collective_seq_id or entry.seq_id,
        name=entry.profiling_name.partition(":")[2] or entry.profiling_name,
        shapes=", ".join(f"{kind.lower()}{shape}" for kind, shape in zip(types, sizes, strict=False)),
        is_pending=entry.is_pending,
        frame=line_of([frame._replace(is_users=not _LIBRARY.search(frame.file)) for frame in reversed(stack)]),
    )


def _members(groups: dict[str, Any]) -> dict[str, list[int]]:
    members = {}
    for name, group in groups.items():
        with suppress(ValueError, RecursionError):
            members[str(name)] = msgspec.convert(json.loads(group["ranks"]), list[int])
    return members
