"""Words that a model's vocabulary cannot spell. They are copied, so that no letter is lost."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence

import regex

from .placeholders import Kind, Part
from .words import WORD_CHARACTER

# A word with the symbols that touch it, as in m², or a character of a script without spaces.
_WORD = regex.compile(rf"(?:{WORD_CHARACTER}|[\p{{S}}\p{{N}}])++|\p{{L}}\p{{M}}*")


def unknown_words_as_fields(
    parts: Sequence[Part], lacks: Callable[[str], Sequence[str]]
) -> list[Part]:
    """Return the parts with a field for each run of words with characters that `lacks` names."""
    marked = []
    for part in parts:
        lacking = set(lacks(part.text)) if part.kind == Kind.TEXT else set()
        done = 0
        for start, end in _unknown_runs(part.text, lacking) if lacking else ():
            marked.append(Part(Kind.TEXT, part.text[done:start]))
            marked.append(Part(Kind.FIELD, part.text[start:end]))
            done = end
        marked.append(part._replace(text=part.text[done:]))
    return [part for part in marked if part.text]


def respelt(words: str, lacks: Callable[[str], Sequence[str]]) -> str | None:
    """Return a like spelling that the model can read and copy as a name, such as Xódz for Łódź."""
    lacking = set(lacks(words))
    if not lacking or not all(map(str.isalpha, lacking)) or lacking >= set(words) - {" "}:
        return None
    letters = {}
    for letter in lacking:
        base = unicodedata.normalize("NFD", letter)[0]
        unknown = "X" if letter.isupper() else "x"
        letters[ord(letter)] = unknown if lacks(base) else base
    spelling = words.translate(letters)
    return None if lacks(spelling) else spelling


def _unknown_runs(text: str, lacking: set[str]) -> Iterator[tuple[int, int]]:
    """Yield the span of each run of neighbouring words that all hold a lacking character."""
    run = None
    for word in _WORD.finditer(text):
        if lacking.isdisjoint(word[0]):
            continue
        if run and not text[run[1] : word.start()].strip():
            run = run[0], word.end()
            continue
        if run:
            yield run
        run = word.span()
    if run:
        yield run
