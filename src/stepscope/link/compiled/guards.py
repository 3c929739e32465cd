"""What a guard that failed was testing, from Dynamo's words for it."""

import re
from enum import Enum
from typing import NamedTuple


class Varies(Enum):
    """Each value is a pattern for the guard."""

    SIZE = r"tensor '(?P<name>.*)' size mismatch at index (?P<at>\d+)|(?P<of>\S+)\.size\(\)\[(?P<dim>\d+)\]"
    LAYOUT = r"tensor '(?P<name>.*)' (?:stride|rank) mismatch"
    LENGTH = r"^len\((?P<name>.*)\) [=!]="
    NUMBER = r"^(?:___as_tensor\((?P<of>.*)\)\.item\(\)|(?P<name>[\w.\[\]']+)) == -?[\d.]"
    ANYTHING = r"^(?:___\w+\()?(?P<name>[\w.\[\]']*)"


class Guard(NamedTuple):
    varies: Varies
    name: str
    dimension: int | None


def read_guard(reason: str) -> Guard:
    varies, found = next((each, found) for each in Varies if (found := re.search(each.value, reason)))
    parts = found.groupdict()
    dimension = parts.get("at") or parts.get("dim")
    return Guard(varies, parts["name"] or parts.get("of") or "", int(dimension) if dimension else None)
