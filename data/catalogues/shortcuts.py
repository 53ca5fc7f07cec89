"""The marks of keyboard shortcuts, as in `&File`, `E_xit` and LibreOffice's `~Open`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import regex

from ..text.placeholders import Kind, parse

PieceCounter = Callable[[str], int]
MARKS = "&_~"
# A catalogue uses a mark if this share of its texts have it at the start of a word.
USUAL_SHARE = 0.02
_LONGEST_LABEL = 1000

_HIDDEN = "\0"  # stands for each character of a placeholder
_MARKED_WORD = regex.compile(
    r"(?<![\w&~])(?P<head>\p{L}*+)(?P<mark>[&_~])(?P<tail>\p{L}[\p{L}\p{M}]*+)(?![\w&~])"
)
_ONE_WORD = regex.compile(r"[\p{L}_]+")
_IN_FILE_NAME = re.compile(r"[.(]\w|\(\)|=")  # what follows the name of a file, function or setting
_CLOSING_UNDERSCORE = re.compile(r"[^\W_][.!?]?_(?!\w)")  # of _emphasis in Markdown_
_LETTER = regex.compile(r"\p{L}")
_NOT_ON_KEYBOARDS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_ENDING = ".…:：。 "


class Shortcut(NamedTuple):
    """The shortcut of one label."""

    mark: str
    letter: str
    bare_text: str  # the label without its mark
    doubles_marks: bool  # whether the label writes && for an ampersand that is meant as one

    def put_into(self, translation: str) -> str:
        """Return a translation with one shortcut mark, before the source's letter if it has it.

        A translation in a script that has no keys gets the shortcut appended, as in 開く(&O).
        """
        translation = self._without_stray_marks(translation)
        visible = _without_placeholders(translation)
        letters = [match.start() for match in _LETTER.finditer(visible)]
        typeable = [
            position for position in letters if not _NOT_ON_KEYBOARDS.match(visible[position])
        ]
        if len(typeable) < len(letters) or not letters:
            label = translation.rstrip(_ENDING)
            return f"{label}({self.mark}{self.letter.upper()}){translation[len(label) :]}"

        def suitability(position: int) -> tuple[bool, bool, bool]:
            before = translation[max(0, position - 1) : position]
            is_same = translation[position].casefold() == self.letter.casefold()
            return before != self.mark, is_same, not before.isalpha()

        position = max(typeable, key=suitability)
        return translation[:position] + self.mark + translation[position:]

    def _without_stray_marks(self, translation: str) -> str:
        """Return a translation without marks that the model made up, and literal ones doubled."""
        visible = _without_placeholders(translation)
        is_in_source = self.mark in _without_placeholders(self.bare_text)
        characters = list(translation)
        for match in re.finditer(re.escape(self.mark), visible):
            position = match.start()
            acts_as_mark = visible[position + 1 : position + 2].isalpha()
            if self.doubles_marks:
                characters[position] = self.mark + self.mark
            elif acts_as_mark and not is_in_source:
                characters[position] = ""
        return "".join(characters)


class ShortcutFinder:
    """Tells a shortcut's mark from the same sign in `R&D` or `user_name`, in one catalogue."""

    def __init__(self, texts: Iterable[str], count_pieces: PieceCounter, stated: str = "") -> None:
        """`texts` are all the source texts, and `stated` is the mark that the header names."""
        self._count_pieces = count_pieces
        self._marks = stated or MARKS
        uses: Counter[str] = Counter()
        total = 0
        for text in texts:
            total += 1
            uses.update({word["mark"] for word in self._candidates(text) if not word["head"]})
        self._usual = set(stated) | {mark for mark in uses if uses[mark] >= USUAL_SHARE * total}

    def find(self, text: str) -> Shortcut | None:
        """Return the keyboard shortcut of a text that has exactly one, or else None."""
        marked = [match for match in self._candidates(text) if self._is_shortcut(*match.groups())]
        if len(marked) != 1:
            return None
        mark, tail = marked[0].group("mark", "tail")
        start, end = marked[0].span("mark")
        is_in_brackets = text[start - 1 : end + 2] == f"({mark}{tail})"
        if is_in_brackets and len(tail) == 1:  # as in Japanese: 開く(_O)
            start -= 1
            end += 2
        bare_text = text[:start] + text[end:]
        doubles_marks = mark == "&" and "&&" in bare_text
        if doubles_marks:
            bare_text = bare_text.replace("&&", "&")
        return Shortcut(mark, tail[0], bare_text, doubles_marks)

    def _candidates(self, text: str) -> Iterator["regex.Match[str]"]:
        """Yield each word outside placeholders that holds one mark before a letter."""
        if len(text) > _LONGEST_LABEL or not any(mark in text for mark in self._marks):
            return
        for match in _MARKED_WORD.finditer(_without_placeholders(text, keep_words=True)):
            is_emphasis = match["mark"] == "_" and _CLOSING_UNDERSCORE.search(text, match.end())
            is_name = _IN_FILE_NAME.match(text, match.end())
            if match["mark"] in self._marks and not is_emphasis and not is_name:
                yield match

    def _is_shortcut(self, head: str, mark: str, tail: str) -> bool:
        """Return whether the mark between the two parts of a word is that of a shortcut."""
        word = head + tail
        is_usual = mark in self._usual
        if word == "OK":
            return True
        if not head:  # _Open is a label, but _exit may be a function
            return is_usual or (word.istitle() and len(word) > 1)
        if not tail.islower():  # R&D and JAVA_HOME
            return False
        if is_usual and (mark != "_" or word.istitle()):
            return True
        # "chi_ldren" is a word that a mark cuts, and "user_name" is two words.
        word_pieces, head_pieces, tail_pieces = map(self._count_pieces, (word, head, tail))
        is_one_word = word_pieces == 1
        are_two_words = head_pieces == tail_pieces == 1 and min(len(head), len(tail)) >= 3
        if mark == "&":
            return is_one_word or not are_two_words
        if is_usual or word.istitle():
            is_shorter_joined = word_pieces < head_pieces + tail_pieces
            return is_shorter_joined and (is_one_word or not are_two_words)
        return is_one_word and not are_two_words


def _without_placeholders(text: str, keep_words: bool = False) -> str:
    """Return a text of the same length, with its placeholders blanked out.

    `keep_words` leaves those that are only letters and underscores, as a marked word may be.
    """
    pieces = []
    for part in parse(text):
        is_kept = part.kind == Kind.TEXT or (keep_words and _ONE_WORD.fullmatch(part.text))
        pieces.append(part.text if is_kept else _HIDDEN * len(part.text))
    return "".join(pieces)
