"""What a run may keep of the text that a program was given. Runs are mailed, so only what is known to be safe stays."""

import re
from collections.abc import Sequence
from itertools import pairwise

HIDDEN = "***"

_NAME = r"[a-z]{1,20}\d{0,2}(?:[-_.][a-z]{1,20}\d{0,2})*"
_OPTION = re.compile(rf"--{_NAME}|-[A-Za-z]")
_SETTING = re.compile(rf"\+{{0,2}}{_NAME}")  # As Hydra spells them.
_NUMBER = re.compile(r"-?(?:\d{1,7}(?:\.\d{0,7})?|\.\d{1,7})(?:e[-+]?\d{1,2})?|true|false", re.IGNORECASE)
# A number can be a password too, so it is kept only under a name that ends in one of these words.
_QUANTITY = re.compile(
    r"(?:^|[-_.+])(?:batch|bs|size|epochs?|steps?|iters?|iterations|lr|rate|decay|momentum|dropout|workers|threads"
    r"|gpus?|devices|nodes|rank|layers?|heads?|dim|depth|width|len|length|precision|fp16|bf16|amp|compile)$"
)
_URL = re.compile(r"(?P<scheme>\b[a-z][a-z0-9+.-]{0,30}://)(?:\S*@)?(?P<place>[^\s?#;]*)(?P<query>[?#;]\S*)?", re.I)
_QUOTED = r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?"""
_KEY = r"\['[a-z_]{1,30}\d{0,3}'\]"
_VALUE = re.compile(
    rf"(?P<kept>(?<=tensor )'(?:{_KEY}|[\w.]|\[\d{{1,7}}\])+'(?= )|{_KEY}|(?<=\w)'(?=[st] ))|{_QUOTED}|\d{{8,}}"
)
_LONGEST_REASON = 240


def safe_command(words: Sequence[str]) -> list[str]:
    """Keeps the program, the names of its options, and numbers that size the job. Every other word is hidden."""
    return [*map(safe_urls, words[:1]), *(_safe_word(word, before) for before, word in pairwise(words))]


def safe_urls(text: str) -> str:
    """Keeps only the scheme, the host and the path of each URL in a text."""
    return _URL.sub(lambda url: url["scheme"] + url["place"], text)


def safe_reason(text: str) -> str:
    """Keeps the first line of a compiler's message, without the program's strings, long numbers and comments."""
    line = text.strip().partition("\n")[0][: 4 * _LONGEST_REASON]
    shown = _VALUE.sub(lambda found: found["kept"] or "…", safe_urls(line))
    return shown.partition("#")[0].strip()[:_LONGEST_REASON]


def _safe_word(word: str, before: str) -> str:
    follows_option = before.startswith("-") and "=" not in before
    name, equals, value = word.partition("=")
    if _OPTION.fullmatch(name) or (value.strip("=") and _SETTING.fullmatch(name) and not follows_option):
        return name + equals + (value and _safe_value(value, name))
    return _safe_value(word, before if follows_option else "")


def _safe_value(value: str, name: str) -> str:
    return value if _QUANTITY.search(name) and _NUMBER.fullmatch(value) else HIDDEN
