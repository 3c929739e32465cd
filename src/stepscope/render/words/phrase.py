"""A sentence in which some words are stressed."""

from typing import Literal

Tone = Literal["", "strong", "faint", "good", "bad"]
Phrase = list[tuple[str, Tone]]
