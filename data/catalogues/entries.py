"""What the formats of catalogues have in common."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple, Protocol

_BREAK = re.compile(r"\s*(?:\x1b\[[\d;]*[A-Za-z]|[\x00-\x1f])\s*")


class Entry:
    """A text to translate. Its line breaks and other control codes go through the model as tags."""

    def __init__(self, text: str, line: int) -> None:
        names = (name for name in map("<lb{}/>".format, count(1)) if name not in text)
        self.line, self._breaks = line, dict[str, str]()
        self._before, _, self._after = text.partition(inner := text.strip() or text)

        def tag(found: re.Match[str]) -> str:
            self._breaks[name := next(names)] = found[0]
            return name

        self.text = _BREAK.sub(tag, inner)

    def restored(self, translation: str) -> str:
        """With the source's line breaks, and the spaces at its ends."""
        for name, original in self._breaks.items():
            before, _, after = translation.partition(name)
            translation = before.rstrip(" ") + original + after.lstrip(" ")
        return self._before + translation.strip() + self._after


class Catalogue(Protocol):
    source: str  # the languages that it states, or else nothing
    target: str

    def untranslated(self, target: str) -> list[Entry]:
        """What it takes to fill the catalogue in, in this language."""

    def filled(self, translations: Sequence[str], target: str) -> bytes:
        """The whole file, with a translation of each of those, marked as not yet reviewed."""


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit]) -> str:
    pieces, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])
