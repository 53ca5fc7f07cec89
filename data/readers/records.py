"""What the readers take and give."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# All that `str.splitlines` breaks at, beside "\n".
OTHER_BREAKS = "\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"


@dataclass(frozen=True)
class InputFile:
    """A file to read, with the name by which the user knows it."""

    path: Path
    """Where the bytes are, under any file name."""
    name: str
    """The user's path or address. Messages use it, and its suffixes give the format."""


class Pair(NamedTuple):
    """A source text and its target: a translation, a label or a summary."""

    source: str
    target: str
    line: int
    """The line, row or entry that it came from, counted from 1."""


class Skipped(NamedTuple):
    """A line, row or entry that gives no pair, with the reason, such as "untranslated"."""

    reason: str
    line: int


class Untranslated(Skipped):
    """An entry that has text on one side at most, which a report can show."""

    sides: tuple[str, str]


def one_line(text: str) -> str:
    """Turn each line break into a space."""
    if text.isprintable():
        return text
    text = text.replace("\r\n", " ")
    for character in "\n" + OTHER_BREAKS:
        text = text.replace(character, " ")
    return text


def pair_or_skipped(source: str, target: str, line: int, *, swap: bool = False) -> Pair | Skipped:
    """Return two texts as a pair of single lines, or skip them as untranslated if one is blank."""
    if swap:
        source, target = target, source
    if not source.strip() or not target.strip():
        skipped = Untranslated("untranslated", line)
        skipped.sides = source, target
        return skipped
    return Pair(one_line(source), one_line(target), line)
