"""Dumps that torch's flight recorder wrote by itself, as when a collective timed out."""

from collections.abc import Iterable

from stepscope.read import files
from stepscope.read.files import Entry
from stepscope.read.flight import DUMP_NAME
from stepscope.read.locate.source import RankSource, Source

_PICKLE = b"\x80"


def dumps_among(entries: Iterable[Entry]) -> dict[int, str]:
    """By rank, which only a dump's name tells. Of several for one rank, the newest."""
    named = ((entry, DUMP_NAME.fullmatch(entry.name)) for entry in sorted(entries, key=lambda entry: entry.modified))
    return {int(name[1]): entry.path for entry, name in named if name and not entry.is_folder and _is_pickle(entry)}


def source_of_dumps(path: str, dumps: dict[int, str]) -> Source:
    ranks = [RankSource(rank, None, [], 0, dumps[rank]) for rank in sorted(dumps)]
    return Source(files.name_of(path), path, ranks, list(dumps.values()))


def _is_pickle(entry: Entry) -> bool:
    with files.opened(entry.path) as file:
        return file.read(1) == _PICKLE
