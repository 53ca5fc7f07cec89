"""What the formats of catalogues have in common."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple, Protocol

from .plurals import NumberedText
from .shortcuts import PieceCounter, ShortcutFinder

# The look-behind keeps a long run of spaces from being scanned once for each of them.
_BREAK = re.compile(r"(?:(?<!\s)\s*|)(?:\x1b\[[\d;]*[A-Za-z]|[\x00-\x1f])\s*")


class Entry:
    """A catalogue's text as the model gets it, and the way back from the model's translation.

    Line breaks and other control codes go through the model as tags. The mark of a keyboard
    shortcut is taken out, and put into the translation.
    """

    def __init__(self, text: str, line: int, shortcuts: ShortcutFinder) -> None:
        self.line = line
        inner = text.strip() or text
        self._leading_space, _, self._trailing_space = text.partition(inner)
        self._shortcut = shortcuts.find(inner)
        if self._shortcut:
            inner = self._shortcut.bare_text
        self._breaks: dict[str, str] = {}  # by the tag that stands for each
        taken = set(re.findall(r"<lb\d+/>", text))
        tags = (tag for tag in map("<lb{}/>".format, count(1)) if tag not in taken)

        def as_tag(found: re.Match[str]) -> str:
            tag = next(tags)
            self._breaks[tag] = found[0]
            return tag

        self.text = _BREAK.sub(as_tag, inner)

    def second_try(self, translation: str) -> str | None:
        """Another text to translate, if this translation of `text` cannot be used."""
        return None

    def restored(self, translation: str) -> str:
        """The translation with the source's shortcut mark, line breaks and outer spaces."""
        if self._shortcut:
            translation = self._shortcut.put_into(translation.strip())

        def original(found: re.Match[str]) -> str:
            return self._breaks.get(found[1], found[0])

        translation = re.sub(r"(?:(?<! ) *|)(<lb\d+/>) *", original, translation)
        return self._leading_space + translation.strip() + self._trailing_space


class CountedEntry(Entry):
    """One plural form. The model gets a number that takes this form in place of the count."""

    def __init__(self, numbered: NumberedText, line: int, shortcuts: ShortcutFinder) -> None:
        super().__init__(numbered.text, line, shortcuts)
        self._numbered = numbered
        self._with_placeholder = Entry(numbered.original, line, shortcuts)

    def second_try(self, translation: str) -> str | None:
        if self._numbered.with_placeholder(translation) is None:
            return self._with_placeholder.text
        return None

    def restored(self, translation: str) -> str:
        counted = self._numbered.with_placeholder(translation)
        if counted is None:  # this is the translation of the second try
            return self._with_placeholder.restored(translation)
        return super().restored(counted)


class Catalogue(Protocol):
    """A PO or XLIFF file to fill in."""

    source: str  # the languages that it states, or else ""
    target: str

    def untranslated(self, target: str, count_pieces: PieceCounter) -> list[Entry]:
        """The texts to translate, to fill the catalogue in for this language.

        `count_pieces` tells into how many pieces the model's vocabulary cuts a word.
        """

    def filled(self, translations: Sequence[str], target: str) -> bytes:
        """The whole file, with a translation of each of those texts, marked as not yet reviewed."""


class Edit(NamedTuple):
    """A text to put in place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit]) -> str:
    """A text with some edits made, which must not overlap."""
    pieces = []
    done = 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])
