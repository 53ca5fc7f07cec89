"""A second try at a sentence: what the model then reads, and what the search must write."""

import re
import string
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ...data.text.checks import strays
from ...data.text.loops import has_repetition
from ...data.text.normalization import tidy
from ...data.text.numbers import NUMBER
from ...data.text.placeholders import MARKUP, Kind, Part, joined, neighbours
from ...data.text.unknown_words import respelt
from ...data.text.words import cut_at, is_word_character

ROOT = -1  # the parent of what stands in no pair of tags
FIRST_STAND_IN = 12
_FIGURE = re.compile(rf"({NUMBER.pattern}(?:[/-]{NUMBER.pattern})*)")  # also a date or a range


class Phrase(NamedTuple):
    """Text that the output must hold once."""

    text: str
    kind: Kind
    parent: int  # the opening tag that it stands in, by its number among the phrases
    after: frozenset[int]  # the phrases that come before it
    is_word: tuple[bool, bool]  # whether a letter may not touch it on the left, and on the right


class Constraints(NamedTuple):
    phrases: list[Phrase]
    banned: str  # characters that only the phrases may hold
    bans_loops: bool


@dataclass
class Draft:
    """Each term is replaced by its translation, which the model then has only to copy.

    A field that the model did not copy becomes a number, since any model has learnt to copy those.
    Markup stays for a model that writes it, and is otherwise left out, to be put back by alignment.
    """

    parts: list[Part]  # with stand-ins, and with each term's translation as its text
    keeps_markup: bool
    originals: dict[str, Part] = field(default_factory=dict)  # by stand-in

    @classmethod
    def of(
        cls, source: list[Part], first_try: str, lacks: Callable[[str], Sequence[str]]
    ) -> "Draft":
        everything = joined(source) + "".join(part.translation for part in source)
        numbers = (str(n) for n in count(FIRST_STAND_IN) if str(n) not in everything)
        tags = [part for part in source if part.name]
        writes_tags = any(tag.text in first_try for tag in tags) and not lacks(joined(tags))
        draft = cls([], writes_tags and not lacks(joined([p for p in source if p.kind in MARKUP])))
        bare_ampersand = "&" not in everything.replace("&amp;", "") and not lacks("&")
        for at, part in enumerate(source):
            before, after = (Part(Kind.TEXT, " " * c.isalnum()) for c in neighbours(source, at))
            # A short number is as easy to copy as a stand-in, and that of MP3 belongs to its word.
            stays = _FIGURE.fullmatch(part.text) and (
                len(part.text) < 3 or before.text or after.text
            )
            copied = part.text in first_try or (writes_tags and part.name)
            if (part.kind == Kind.FIELD and not (stays or copied)) or lacks(part.translation):
                stand_in = "&" if part.text == "&amp;" and bare_ampersand else next(numbers)
                # A model takes "in 12" for a time, so a name is better respelt.
                name = respelt(part.text, lacks) if part.text.replace(" ", "").isalpha() else None
                if part.kind == Kind.FIELD and name and name not in everything:
                    stand_in = name if draft.originals.get(name, part) == part else stand_in
                draft.originals[stand_in] = part
                draft.parts += [p for p in (before, Part(Kind.FIELD, stand_in), after) if p.text]
            else:
                draft.parts.append(part._replace(text=part.output))
        return draft

    @property
    def shown(self) -> list[Part]:
        """What the model reads, and is to write."""
        return [part for part in self.parts if self.keeps_markup or part.kind not in MARKUP]

    @property
    def text(self) -> str:
        return joined(self.parts) if self.keeps_markup else bare(self.parts)

    def constraints(self, bans_loops: bool) -> Constraints:
        parts, phrases, unclosed, in_turn = self.shown, list[Phrase](), [ROOT], list[int]()
        for at, part in enumerate(parts):
            if part.kind == Kind.TEXT:
                continue
            number, parent, after = len(phrases), unclosed[-1], list[int]()
            if part.kind == Kind.CLOSE:
                after = [n for n, phrase in enumerate(phrases) if phrase.parent == parent]
                unclosed.pop()
            elif part.kind == Kind.OPEN:
                unclosed.append(number)
            elif self.originals.get(part.text, part).keeps_its_turn:
                after, in_turn = in_turn, [number]
            after += [n for n, p in enumerate(phrases) if (p.text, p.parent) == (part.text, parent)]
            edges = zip((part.text[0], part.text[-1]), neighbours(parts, at), strict=True)
            left, right = (
                bool(is_word_character(a) and not is_word_character(b)) for a, b in edges
            )
            phrases.append(Phrase(part.text, part.kind, parent, frozenset(after), (left, right)))
        free = joined([part for part in parts if part.kind == Kind.TEXT])
        banned = self._strays() + ("" if re.search(r"\d", free) else string.digits)
        return Constraints(phrases, banned, bans_loops and not has_repetition(self.text))

    def _strays(self) -> str:
        every = *self.parts, *self.originals.values()
        return "".join(strays([part for part in every if part.kind != Kind.TERM]))

    def completed(self, translation: str) -> tuple[str, list[str]]:
        """With each field exactly once and no markup, and the fields that had to be added.

        It is the last resort, where the search could not be constrained.
        """
        fields, added = [part for part in self.parts if part.kind == Kind.FIELD], []
        wanted = [part.text for part in fields]
        known = [part.text for part in self.parts if part.kind != Kind.TEXT]
        pieces = cut_at(known, translation)
        spoiling = dict.fromkeys(map(ord, self._strays()))
        terms = {part.text for part in self.parts if part.kind == Kind.TERM}
        for at, piece in enumerate(pieces):
            if at % 2 == 0:
                pieces[at] = piece.translate(spoiling)
            elif piece in wanted:
                wanted.remove(piece)
            elif piece not in terms:
                pieces[at] = ""
        words, source = "".join(pieces).split(), bare(self.parts)
        for text in wanted:
            place = round(len(words) * source.find(text) / max(1, len(source) - len(text)))
            words.insert(place, text)
            added.append(self.originals.get(text, Part(Kind.FIELD, text)).text)
        return " ".join(words), added

    def pieces(self, translation: str) -> list[Part]:
        """A translation that holds the markup, cut at that, since a tag may hold a number too."""
        markup = {part.text: part for part in self.parts if part.kind in MARKUP}
        pieces = cut_at(list(markup), translation)
        return [markup[text] if n % 2 else Part(Kind.TEXT, text) for n, text in enumerate(pieces)]

    def revealed(self, parts: list[Part]) -> str:
        """With the originals in place of the stand-ins. Fields such as %s keep their turn."""
        fields = [part for part in self.parts if part.kind in (Kind.FIELD, Kind.TERM)]
        originals = {part.text: self.originals.get(part.text, part) for part in fields}
        in_turn = iter([o for part in fields if (o := originals[part.text]).keeps_its_turn])
        revealed = []
        for part in parts:
            pieces = cut_at(list(originals), part.text) if part.kind == Kind.TEXT else [part.text]
            found = (originals[piece] for piece in pieces[1::2])
            pieces[1::2] = [(next(in_turn, o) if o.keeps_its_turn else o).output for o in found]
            revealed += pieces
        return tidy("".join(revealed))


def bare(parts: list[Part]) -> str:
    """The text without its markup."""
    return "".join(
        " " if separates_words(parts, at) else part.plain if part.kind in MARKUP else part.text
        for at, part in enumerate(parts)
    )


def separates_words(parts: list[Part], at: int) -> bool:
    """Whether this is all that stands between two words, as in "dog&mdash;cat"."""
    part, touches = parts[at], all(map(is_word_character, neighbours(parts, at)))
    within_word = part.plain in ("'", "’") or part.text == "&shy;" or part.name == "wbr"
    return part.kind == Kind.VOID and touches and not within_word


def numbers_as_fields(parts: list[Part], free: Collection[str] = ()) -> list[Part]:
    """The parts with each number as a field that must be copied, but for those that are `free`."""
    found = []
    for part in parts:
        if part.kind != Kind.TEXT:
            found.append(part)
            continue
        done = 0
        for figure in _FIGURE.finditer(part.text):
            if figure[0] not in free:
                found.append(Part(Kind.TEXT, part.text[done : figure.start()]))
                found.append(Part(Kind.FIELD, figure[0]))
                done = figure.end()
        found.append(Part(Kind.TEXT, part.text[done:]))
    return [part for part in found if part.text]
