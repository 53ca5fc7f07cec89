"""What the formats of catalogues have in common."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple, Protocol

from .plurals import NumberedText
from .shortcuts import PieceCounter, ShortcutFinder

REMARK_START = "attnflow: confidence "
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
        all_tags = (f"<lb{number}/>" for number in count(1))
        free_tags = (tag for tag in all_tags if tag not in taken)

        def as_tag(match: re.Match[str]) -> str:
            tag = next(free_tags)
            self._breaks[tag] = match[0]
            return tag

        self.text = _BREAK.sub(as_tag, inner)

    def second_try(self, translation: str) -> str | None:
        """Return another text to translate if this translation is unusable, or else None.

        A plain entry has no other text.
        """
        return None

    def restored(self, translation: str) -> str:
        """Return a translation with the source's shortcut mark, line breaks and outer spaces."""
        if self._shortcut:
            translation = self._shortcut.put_into(translation.strip())

        def original(match: re.Match[str]) -> str:
            return self._breaks.get(match[1], match[0])

        translation = re.sub(r"(?:(?<! ) *|)(<lb\d+/>) *", original, translation)
        return self._leading_space + translation.strip() + self._trailing_space


class CountedEntry(Entry):
    """The entry for one plural form, whose count the model sees as a number of that form."""

    def __init__(self, numbered: NumberedText, line: int, shortcuts: ShortcutFinder) -> None:
        super().__init__(numbered.text, line, shortcuts)
        self._numbered = numbered
        self._with_placeholder = Entry(numbered.original, line, shortcuts)

    def second_try(self, translation: str) -> str | None:
        """Return the text with its placeholder if this translation lost the number, or None."""
        if self._numbered.with_placeholder(translation) is None:
            return self._with_placeholder.text
        return None

    def restored(self, translation: str) -> str:
        """Return a translation with the count's placeholder, and the source's layout, back."""
        counted = self._numbered.with_placeholder(translation)
        if counted is None:  # this is the translation of the second try
            return self._with_placeholder.restored(translation)
        return super().restored(counted)


class Translation(NamedTuple):
    """A model's translation of an entry, and its confidence in that, from 0 to 1."""

    text: str
    confidence: float


def confidence_remark(confidence: float) -> str:
    """Return the words that tell a reviewer of a translation's confidence, in a comment or note."""
    return f"{REMARK_START}{confidence:.2f}"


class Catalogue(Protocol):
    """A PO or XLIFF file to fill in."""

    source: str  # the languages that it states, or else ""
    target: str

    def untranslated(self, target: str, count_pieces: PieceCounter) -> list[Entry]:
        """Return the entries that lack a translation into the target language.

        `count_pieces` tells into how many pieces the model's vocabulary cuts a word.
        """

    def filled(self, translations: Sequence[Translation], target: str) -> bytes:
        """Return the whole file, with these translations of its untranslated entries put in.

        Each is marked as not yet reviewed, and carries its confidence.
        """


class Edit(NamedTuple):
    """A text to put in place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Return a text with these edits made. They may come in any order, but must not overlap."""
    pieces = []
    position = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        pieces += [text[position : edit.start], edit.text]
        position = edit.end
    pieces.append(text[position:])
    return "".join(pieces)
