"""Finding a glossary's terms in a text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain

from ... import InputError
from ...data.text.limits import check_term
from ...data.text.normalization import tidy
from ...data.text.placeholders import Kind, Part, joined, parse, sliced, starts_of
from ...data.text.words import is_word_character
from .casing import visible

_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_INLINE_CODE = re.compile(r"</?(?!h\d>)[a-z]+\d+/?>")  # XLIFF's, such as <g1>, in unescaped text


def terms_for(glossary: object, *directions: str) -> dict[str, str]:
    """Those of `decode.glossary`, once that is read. They may stand under a direction's name."""
    if not isinstance(glossary, dict | None):
        raise InputError(f"The glossary {glossary} has not been read.")
    entries = glossary or {}
    own = (each for name in reversed(directions) if isinstance(each := entries.get(name), dict))
    general = {term: each for term, each in entries.items() if not isinstance(each, dict)}
    return {term: translation for each in own for term, translation in each.items()} | general


class Glossary:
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
        self._entry_for = lru_cache(maxsize=4096)(self._entry_for_uncached)

    def marked(self, parts: list[Part]) -> list[Part]:
        """The same text, in which each term is a part. Of two that overlap, the longer one wins."""
        if not self.entries:
            return parts
        text, taken, chosen = joined(parts), set[int](), []
        starts = starts_of(parts)
        inside = {
            at
            for part, start in zip(parts, starts, strict=False)
            if part.kind != Kind.TEXT
            for at in range(start + 1, start + len(part.text))
        }
        for start, term in sorted(self._found(text, inside), key=lambda each: -len(each[1].text)):
            if taken.isdisjoint(span := range(start, start + len(term.text))):
                taken.update(span)
                chosen.append((start, term))
        marked, end, is_xml = [], 0, _is_xml(parts)
        for start, term in sorted(chosen, key=lambda each: each[0]):
            if is_xml:
                term = term._replace(translation=_BARE_AMPERSAND.sub("&amp;", term.translation))
            marked += [*sliced(parts, starts, end, start), term]
            end = start + len(term.text)
        return [*marked, *sliced(parts, starts, end, len(text))]

    def _found(self, text: str, inside: set[int]) -> Iterator[tuple[int, Part]]:
        def is_edge(at: int) -> bool:
            around = text[max(0, at - 1) : at + 1]
            in_word = len(around) == 2 and all(map(is_word_character, around))
            return not in_word and at not in inside

        edges = [is_edge(at) for at in range(len(text) + 1)]
        for start, first in enumerate(text):
            for length in self.lengths.get(first.lower(), ()) if edges[start] else ():
                end = start + length
                if end <= len(text) and edges[end] and (term := self._entry_for(text[start:end])):
                    yield start, term

    def _entry_for_uncached(self, written: str) -> Part | None:
        """The term that is written so. One with the very same capitals comes first."""
        entries = self.entries.get(_folded(written), {})
        exact = [entries[written]] if written in entries else []
        fitting = (entry for entry in chain(exact, entries.values()) if _fits(entry, written))
        return next((entry._replace(text=written) for entry in fitting), None)


def _is_xml(parts: list[Part]) -> bool:
    """Whether a text has tags or entities of XML or HTML, and no bare ampersand of its own."""
    placeholders = (part.text for part in parts if part.kind != Kind.TEXT)
    tagged = any(text[0] in "<&" and not _INLINE_CODE.fullmatch(text) for text in placeholders)
    return tagged and not any("&" in part.text for part in parts if part.kind == Kind.TEXT)


def _folded(text: str) -> str:
    return text.lower().replace("’", "'").replace("\xa0", " ")


def _fits(entry: Part, written: str) -> bool:
    """A term's capitals must be there, and its small letters match both kinds.

    An entry that would add or lose markup or a format field is passed over.
    """

    def placeholders(text: str) -> list[str]:
        return sorted(
            p.text for p in parse(text, emoji=False) if p.text[0] in "<[{%$" and p.kind != Kind.TEXT
        )

    cased = all(b.isupper() or not a.isupper() for a, b in zip(entry.text, written, strict=False))
    return cased and placeholders(written) == placeholders(entry.translation)
