"""The fallback for a sentence: what the model then reads, and what the search must write."""

import re
import string
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Self

from .checks import strays
from .loops import has_repetition
from .normalization import tidy
from .numbers import NUMBER
from .placeholders import MARKUP, Kind, Part, joined, neighbours
from .unknown_words import respelt
from .words import cut_at, is_word_character

FIRST_MASK_NUMBER = 12
_FIGURE = re.compile(rf"({NUMBER.pattern}(?:[/-]{NUMBER.pattern})*)")  # also a date or a range
_SPACE = Part(Kind.TEXT, " ")
Lacks = Callable[[str], Sequence[str]]  # gives the characters of a text that a model cannot read


class RequiredPhrase(NamedTuple):
    """Text that a translation must hold once. Phrases refer to one another by their index."""

    text: str
    kind: Kind
    parent: int | None  # the opening tag that it stands in, if any
    after: frozenset[int]  # the phrases that must come before it
    starts_word: bool  # so no letter may touch it on the left
    ends_word: bool  # so no letter may touch it on the right


class TextConstraints(NamedTuple):
    """What a translation must hold, and what it may not."""

    phrases: list[RequiredPhrase]
    banned: str  # characters that only the phrases may hold
    bans_loops: bool


@dataclass
class MaskedSentence:
    """A sentence in a form whose terms and placeholders a model has only to copy.

    Each term is replaced by its translation. A field that the model did not copy is masked by a
    number, since any model has learnt to copy those. Markup stays for a model that writes it, and
    is otherwise left out, to be put back by alignment.
    """

    parts: list[Part]  # with the masks, and with each term's translation as its text
    keeps_markup: bool
    originals: dict[str, Part] = field(default_factory=dict)  # by the mask that hides each

    @classmethod
    def of(cls, source: list[Part], first_translation: str, lacks: Lacks) -> Self:
        """Mask a sentence, given what the model made of it as it was, if it was tried."""
        all_text = joined(source) + "".join(part.translation for part in source)
        numbers = (text for text in map(str, count(FIRST_MASK_NUMBER)) if text not in all_text)
        tags = [part for part in source if part.name]
        markup = [part for part in source if part.kind in MARKUP]
        writes_tags = any(tag.text in first_translation for tag in tags) and not lacks(joined(tags))
        masked = cls([], keeps_markup=writes_tags and not lacks(joined(markup)))
        is_ampersand_free = "&" not in all_text.replace("&amp;", "") and not lacks("&")
        for index, part in enumerate(source):
            touches_left, touches_right = map(str.isalnum, neighbours(source, index))
            # A short number is as easy to copy as a mask, and that of MP3 belongs to its word.
            is_easy = len(part.text) < 3 or touches_left or touches_right
            is_easy_figure = is_easy and _FIGURE.fullmatch(part.text)
            was_copied = part.text in first_translation or (writes_tags and part.name)
            is_hard_field = part.kind == Kind.FIELD and not (is_easy_figure or was_copied)
            if not is_hard_field and not lacks(part.translation):
                masked.parts.append(part._replace(text=part.output))
                continue
            mask = "&" if part.text == "&amp;" and is_ampersand_free else next(numbers)
            # A model takes "in 12" for a time, so a name is better respelt.
            name = _respelt_name(part, lacks)
            if name and name not in all_text and masked.originals.get(name, part) == part:
                mask = name
            masked.originals[mask] = part
            if touches_left:
                masked.parts.append(_SPACE)
            masked.parts.append(Part(Kind.FIELD, mask))
            if touches_right:
                masked.parts.append(_SPACE)
        return masked

    @property
    def shown(self) -> list[Part]:
        """The parts that the model reads, and is to write."""
        return [part for part in self.parts if self.keeps_markup or part.kind not in MARKUP]

    @property
    def text(self) -> str:
        """The text that the model reads."""
        return joined(self.parts) if self.keeps_markup else without_markup(self.parts)

    def constraints(self, bans_loops: bool) -> TextConstraints:
        """Return what the search must write and avoid. A source that repeats itself may loop."""
        banned = self._stray_characters()
        ordinary_text = joined([part for part in self.shown if part.kind == Kind.TEXT])
        if not re.search(r"\d", ordinary_text):
            banned += string.digits
        bans_loops = bans_loops and not has_repetition(self.text)
        return TextConstraints(self._required_phrases(), banned, bans_loops)

    def _required_phrases(self) -> list[RequiredPhrase]:
        """Return a phrase for each placeholder and term that is shown, with the order they keep."""
        parts = self.shown
        phrases: list[RequiredPhrase] = []
        open_tags: list[int] = []
        last_in_turn: list[int] = []
        for index, part in enumerate(parts):
            if part.kind == Kind.TEXT:
                continue
            parent = open_tags[-1] if open_tags else None
            siblings = [number for number, phrase in enumerate(phrases) if phrase.parent == parent]
            after = [number for number in siblings if phrases[number].text == part.text]
            if part.kind == Kind.CLOSE:
                after = siblings
                open_tags.pop()
            elif part.kind == Kind.OPEN:
                open_tags.append(len(phrases))
            elif self.originals.get(part.text, part).keeps_its_turn:
                after += last_in_turn
                last_in_turn = [len(phrases)]
            left, right = neighbours(parts, index)
            starts_word = _is_edge_of_word(part.text[0], left)
            ends_word = _is_edge_of_word(part.text[-1], right)
            phrases.append(
                RequiredPhrase(
                    part.text, part.kind, parent, frozenset(after), starts_word, ends_word
                )
            )
        return phrases

    def _stray_characters(self) -> str:
        """Return the characters that would spoil the markup or the format, were they added."""
        parts = [*self.parts, *self.originals.values()]
        return "".join(strays([part for part in parts if part.kind != Kind.TERM]))

    def repair(self, translation: str) -> tuple[str, list[str]]:
        """Return a translation with each field once and no markup, and the fields that were added.

        This is the last resort, where the search could not be constrained.
        """
        missing = [part.text for part in self.parts if part.kind == Kind.FIELD]
        terms = {part.text for part in self.parts if part.kind == Kind.TERM}
        pieces = cut_at([part.text for part in self.parts if part.kind != Kind.TEXT], translation)
        delete_strays = dict.fromkeys(map(ord, self._stray_characters()))
        for index, piece in enumerate(pieces):
            if index % 2 == 0:
                pieces[index] = piece.translate(delete_strays)
            elif piece in missing:
                missing.remove(piece)
            elif piece not in terms:
                pieces[index] = ""
        words = "".join(pieces).split()
        source = without_markup(self.parts)
        added = []
        for text in missing:  # Each goes as far into the translation as it stands in the source.
            place = round(len(words) * source.find(text) / max(1, len(source) - len(text)))
            words.insert(place, text)
            added.append(self.originals.get(text, Part(Kind.FIELD, text)).text)
        return " ".join(words), added

    def cut_at_markup(self, translation: str) -> list[Part]:
        """Cut a translation into its markup and its text, since a tag may hold a number too."""
        markup = {part.text: part for part in self.parts if part.kind in MARKUP}
        pieces = enumerate(cut_at(list(markup), translation))
        return [markup[text] if index % 2 else Part(Kind.TEXT, text) for index, text in pieces]

    def unmask(self, translation: list[Part]) -> str:
        """Return a translation with the originals for its masks. Fields like %s keep their turn."""
        masks = [part for part in self.parts if part.kind in (Kind.FIELD, Kind.TERM)]
        originals = {mask.text: self.originals.get(mask.text, mask) for mask in masks}
        in_source_order = [originals[mask.text] for mask in masks]
        in_turn = iter([original for original in in_source_order if original.keeps_its_turn])
        unmasked = []
        for part in translation:
            pieces = cut_at(list(originals), part.text) if part.kind == Kind.TEXT else [part.text]
            pieces[1::2] = [_original_text(originals[mask], in_turn) for mask in pieces[1::2]]
            unmasked += pieces
        return tidy("".join(unmasked))


def _original_text(original: Part, in_turn: Iterator[Part]) -> str:
    """Return what a mask is replaced by: its original, or the next of those that keep a turn."""
    return next(in_turn, original).output if original.keeps_its_turn else original.output


def _respelt_name(part: Part, lacks: Lacks) -> str | None:
    """Return a spelling that the model can read, for a field that consists of words."""
    if part.kind == Kind.FIELD and part.text.replace(" ", "").isalpha():
        return respelt(part.text, lacks)
    return None


def _is_edge_of_word(inner: str, outer: str) -> bool:
    """Whether a word ends between a phrase's outermost character and its neighbour."""
    return bool(is_word_character(inner) and not is_word_character(outer))


def without_markup(parts: list[Part]) -> str:
    """Return a text without its tags, entities and emoji."""
    pieces = []
    for index, part in enumerate(parts):
        if separates_words(parts, index):
            pieces.append(" ")
        else:
            pieces.append(part.plain if part.kind in MARKUP else part.text)
    return "".join(pieces)


def separates_words(parts: list[Part], index: int) -> bool:
    """Whether a placeholder is all that stands between two words, as in "dog&mdash;cat"."""
    part = parts[index]
    if part.kind != Kind.VOID:
        return False
    is_within_word = part.plain in ("'", "’") or part.text == "&shy;" or part.name == "wbr"
    return all(map(is_word_character, neighbours(parts, index))) and not is_within_word


def numbers_as_fields(parts: list[Part], free: Collection[str] = ()) -> list[Part]:
    """Return the parts with each number as a field to copy, but for those that are `free`."""
    marked = []
    for part in parts:
        if part.kind != Kind.TEXT:
            marked.append(part)
            continue
        done = 0
        for figure in _FIGURE.finditer(part.text):
            if figure[0] not in free:
                marked.append(Part(Kind.TEXT, part.text[done : figure.start()]))
                marked.append(Part(Kind.FIELD, figure[0]))
                done = figure.end()
        marked.append(Part(Kind.TEXT, part.text[done:]))
    return [part for part in marked if part.text]
