"""Finding a glossary's terms in a text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from ... import InputError
from .invisible import visible
from .limits import check_term
from .normalization import tidy
from .placeholders import Kind, Part, joined, parse, sliced, starts_of
from .words import is_word_character

_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_INLINE_CODE = re.compile(r"</?(?!h\d>)[a-z]+\d+/?>")  # XLIFF's, such as <g1>, in unescaped text


def terms_for(glossary: object, *directions: str) -> dict[str, str]:
    """Return the terms of `decode.glossary` that hold for these directions, such as "en-de".

    A term that stands under no direction's name wins, and then that of the earlier direction.
    """
    if not isinstance(glossary, dict | None):
        raise InputError(f"The glossary {glossary} has not been read.")
    entries = glossary or {}
    terms: dict[str, str] = {}
    for direction in reversed(directions):
        if isinstance(entries.get(direction), dict):
            terms |= entries[direction]
    general = {term: value for term, value in entries.items() if not isinstance(value, dict)}
    return terms | general


class _Occurrence(NamedTuple):
    """A term, and the character at which it starts in a text."""

    start: int
    term: Part


class Glossary:
    """Terms with their translations, indexed so that they can be found in a text."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self.entries: dict[str, dict[str, Part]] = defaultdict(dict)  # by folded term, and term
        self.lengths: dict[str, set[int]] = defaultdict(set)  # by the term's first character
        for entry in terms.items():
            if all(isinstance(side, str) for side in entry):
                check_term(*entry)
            sides = [tidy(visible(side)) if isinstance(side, str) else "" for side in entry]
            if not all(sides):
                raise InputError(f"A glossary's entry must be two texts, and not {entry!r}.")
            term, translation = sides
            self.entries[_folded(term)].setdefault(term, Part(Kind.TERM, term, translation))
            self.lengths[term[0].lower()].add(len(term))
        self._look_up = lru_cache(maxsize=4096)(self._look_up_uncached)

    def marked(self, parts: list[Part]) -> list[Part]:
        """Return the same text, in which each term is a part of its own."""
        if not self.entries:
            return parts
        starts = starts_of(parts)
        is_xml = _is_xml(parts)
        marked = []
        end = 0
        for start, term in _without_overlaps(list(self._occurrences(parts))):
            if is_xml:
                term = term._replace(translation=_BARE_AMPERSAND.sub("&amp;", term.translation))
            marked += [*sliced(parts, starts, end, start), term]
            end = start + len(term.text)
        return [*marked, *sliced(parts, starts, end, starts[-1])]

    def _occurrences(self, parts: list[Part]) -> Iterator[_Occurrence]:
        """Yield every term that begins and ends outside the text's words and placeholders."""
        text = joined(parts)
        is_edge = _edges(parts)
        for start, first in enumerate(text):
            if not is_edge[start]:
                continue
            for length in self.lengths.get(first.lower(), ()):
                end = start + length
                if end > len(text) or not is_edge[end]:
                    continue
                if term := self._look_up(text[start:end]):
                    yield _Occurrence(start, term)

    def _look_up_uncached(self, written: str) -> Part | None:
        """Return the term that is written so. One with the very same capitals comes first."""
        entries = self.entries.get(_folded(written), {})
        exact = [entries[written]] if written in entries else []
        for entry in chain(exact, entries.values()):
            if _matches(entry, written):
                return entry._replace(text=written)
        return None


def _edges(parts: list[Part]) -> list[bool]:
    """Return, for each place between a text's characters, whether a term may begin or end there."""
    text = joined(parts)
    in_word = [bool(is_word_character(character)) for character in text]
    is_edge = [True] * (len(text) + 1)
    for place in range(1, len(text)):
        is_edge[place] = not (in_word[place - 1] and in_word[place])
    for part, start in zip(parts, starts_of(parts), strict=False):
        if part.kind != Kind.TEXT:
            for place in range(start + 1, start + len(part.text)):
                is_edge[place] = False
    return is_edge


def _without_overlaps(occurrences: list[_Occurrence]) -> list[_Occurrence]:
    """Return the occurrences from left to right. Of two that overlap, the longer one stays."""
    taken: set[int] = set()
    chosen = []
    for occurrence in sorted(occurrences, key=lambda occurrence: -len(occurrence.term.text)):
        span = range(occurrence.start, occurrence.start + len(occurrence.term.text))
        if taken.isdisjoint(span):
            taken.update(span)
            chosen.append(occurrence)
    return sorted(chosen, key=lambda occurrence: occurrence.start)


def _is_xml(parts: list[Part]) -> bool:
    """Whether a text has tags or entities of XML or HTML, and no bare ampersand of its own."""
    placeholders = (part.text for part in parts if part.kind != Kind.TEXT)
    is_tagged = any(text[0] in "<&" and not _INLINE_CODE.fullmatch(text) for text in placeholders)
    return is_tagged and not any("&" in part.text for part in parts if part.kind == Kind.TEXT)


def _folded(text: str) -> str:
    """Return a term in the form that it is looked up in: in lower case, with plain apostrophes."""
    return text.lower().replace("’", "'").replace("\xa0", " ")


def _matches(entry: Part, written: str) -> bool:
    """Whether a glossary's entry applies to this spelling of its term.

    A term's capitals must be there, and its small letters match both kinds. An entry that would
    add or lose markup or a format field is passed over.
    """
    letters = zip(entry.text, written, strict=False)
    has_capitals = all(given.isupper() for wanted, given in letters if wanted.isupper())
    return has_capitals and _tags_and_fields(written) == _tags_and_fields(entry.translation)


def _tags_and_fields(text: str) -> list[str]:
    """Return a text's tags and format fields, sorted."""
    placeholders = (part.text for part in parse(text, emoji=False) if part.kind != Kind.TEXT)
    return sorted(placeholder for placeholder in placeholders if placeholder[0] in "<[{%$")
