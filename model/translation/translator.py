"""All that lies between a user's text and the sentences that a model gets. It needs no PyTorch."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from ... import InputError
from ...data.text.languages import base_language
from ...data.text.limits import check_growth, check_marks, check_placeholders
from ...data.text.normalization import tidy
from ...data.text.placeholders import Kind, Part, joined, parse
from ...data.text.stand_ins import StandIns
from ...data.text.unknown_words import unknown_words_as_fields
from ..predictor import Answer
from ..vocabulary.directions import (
    Direction,
    choose_direction,
    name_of,
    needs_a_target,
    written_token,
)
from ..vocabulary.tokenizer import LANGUAGE_CODE
from .casing import Recaser, is_in_capitals, visible
from .fallback import Sentence, SentenceTranslator
from .glossary import Glossary, terms_for
from .sentences import split

VERSION = 4  # part of cache keys: raise it when the same model and settings give other translations
GivenGlossary = str | os.PathLike[str] | Mapping[str, Any] | None


def _no_reader(path: str, directions: Sequence[Direction]) -> Mapping[str, Any]:
    raise InputError("This model cannot read a glossary's file. Give its terms as a mapping.")


class PreparedText(NamedTuple):
    sentences: list[Sentence]
    gaps: list[str]  # what is copied before, between and after them
    stand_ins: StandIns


class TextTranslator(SentenceTranslator):
    read_glossary = staticmethod(_no_reader)  # `attnflow.load` gives it one
    _has_direction = False  # whether one of its directions has been chosen
    _given_source: str | None = None
    # The last glossary of each direction, with what it was made of. All models share them.
    _glossaries: ClassVar[dict[tuple[str, ...], tuple[object, Glossary]]] = {}

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam: int | None = None,
        glossary: GivenGlossary = None,
        to: str | None = None,
        source: str | None = None,
    ) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one.

        `glossary` is a file, or a mapping from terms to their translations. `to` and `source`
        choose among the languages of a multilingual model.
        """
        model = self.between(source, to) if to or source else self
        model = model if glossary is None else model.with_glossary(glossary)
        return [best.text for best, *_ in model.n_best(texts, 1, beam=beam)]

    def between(self, source: str | None, target: str | None) -> Self:
        """The same model, set to one of its directions."""
        other, own = copy(self), (self.source, self.target)
        if not source and (self.source, target or self.target) in self.directions:
            source = self._given_source
        other._given_source = source
        direction, other._language_prefix = choose_direction(
            self.tokenizer, self.directions, own, source, target
        )
        other.source, other.target, other._has_direction = *direction, True
        return other

    def in_direction(self, direction: Direction) -> Self:
        has_choice = self.directions or needs_a_target(self.tokenizer, self.target)
        return self.between(*direction) if has_choice else self

    def with_glossary(self, glossary: GivenGlossary) -> Self:
        if isinstance(glossary, str | os.PathLike):
            own, path = (self.source, self.target), os.fspath(glossary)
            if self.directions and self._has_direction:  # so that they hold for no other direction
                glossary = {name_of(own): self.read_glossary(path, [own])}
            else:
                glossary = self.read_glossary(path, self.directions or [own])
        elif not isinstance(glossary, Mapping | None):
            raise InputError("A glossary is a file, or a mapping from terms to their translations.")
        return self.using(replace(self.decode, glossary=dict(glossary) if glossary else None))

    def n_best(
        self, texts: Iterable[str], n: int, *, beam: int | None = None
    ) -> list[list[Answer]]:
        """Up to n translations of each text with their scores, best first."""
        if beam is not None and beam < 1:
            raise InputError("The beam must be at least 1.")
        if self.directions and not self._has_direction:
            return self.between(None, None).n_best(texts, n, beam=beam)
        decode = replace(self.decode, beam=max(n, beam or self.decode.beam))
        glossary, numbered = self.glossary(), enumerate(self._listed(texts, n), start=1)
        cut = [self._cut(text, number, glossary) for number, text in numbered]
        self._answer([sentence for text in cut for sentence in text.sentences], decode, n)
        return [self._whole(text) for text in cut]

    def length_with_terms(self, texts: Iterable[str]) -> int:
        """The characters that the model has to write for these texts, were it to copy them."""
        if self.directions and not self._has_direction:
            return self.between(None, None).length_with_terms(texts)
        glossary = self.glossary()
        length = 0
        for number, text in enumerate(texts, start=1):
            text = visible(text)
            check_marks(text, number)
            parts, _ = self._parsed(tidy(text), number, glossary)
            length += sum(len(part.output) for part in parts)
        return length

    def _whole(self, text: PreparedText) -> list[Answer]:
        answers = self._join([sentence.answers for sentence in text.sentences], text.gaps)
        return [each._replace(text=text.stand_ins.restored(each.text)) for each in answers]

    def glossary(self) -> Glossary:
        """Unless a multilingual model is told its source, the terms of every source count."""
        terms, own = self.decode.glossary, (self.source, self.target)
        others = (each for each in self.directions if each[1] == own[1] and not self._given_source)
        names = tuple(map(name_of, [own, *others]))
        if (last := self._glossaries.get(names)) is None or last[0] != terms:
            last = self._glossaries[names] = deepcopy(terms), Glossary(terms_for(terms, *names))
        return last[1]

    def _cut(self, text: str, number: int, glossary: Glossary) -> PreparedText:
        """Its sentences, mended, and the text that is copied around them."""
        mends, indentation = self.decode.mend_text, ""
        if mends and text.strip() and not any(map(str.isalpha, text)):
            return PreparedText([], [" ".join(text.splitlines())], StandIns([]))
        text = visible(text) if mends else text
        check_marks(text, number)
        if mends and text.strip():
            indentation = re.findall(r"^[ \t\xa0\u3000]*", text)[0]
        code, text = self._split_language_token(tidy(text))
        parts, stand_ins = self._parsed(text, number, glossary)
        given, gaps = split(parts, base_language(self.source), self.decode)
        mended = list(map(Recaser(self.tokenizer, self.source), given)) if mends else given
        words = (part.text for sentence in mended for part in sentence if part.kind == Kind.TEXT)
        self._warn_of_lacking("".join(words), number)
        in_markup = any(part.kind not in (Kind.TEXT, Kind.TERM) for part in parts)
        sentences = []
        for old, new in zip(given, mended, strict=True):
            was_in_capitals = new != old and is_in_capitals(old)
            sentences.append(Sentence(number, code, new, was_in_capitals, in_markup, stand_ins))
            if mends:
                self._copy_unknown_words(sentences[-1], old)
        return PreparedText(sentences, [indentation + gaps[0], *gaps[1:]], stand_ins)

    def _split_language_token(self, text: str) -> tuple[str, str]:
        """The language token to put before each sentence of a text, if any, and the text itself."""
        found = LANGUAGE_CODE.match(text)
        if not text:
            return "", ""
        written = found[0] if found else ""
        token = written_token(self.tokenizer, written, self.target, bool(self._language_prefix))
        return f"{token} " if token else "", text.removeprefix(written).lstrip()

    def _parsed(self, text: str, number: int, glossary: Glossary) -> tuple[list[Part], StandIns]:
        """A text's parts with its terms among them, and with stand-ins for long placeholders."""
        parts = parse(text, self.decode.keep_placeholders, emoji=self.decode.mend_text)
        check_placeholders(parts, number)
        stand_ins = StandIns(parts)
        parts = glossary.marked(stand_ins.shortened(parts))
        check_growth(parts, number)
        return parts, stand_ins

    def _copy_unknown_words(self, sentence: Sentence, as_given: list[Part]) -> None:
        """Make fields of the words that the model cannot read, and would write without a letter."""
        lacks = self.tokenizer.lacks
        if unknown_words_as_fields(sentence.parts, lacks) == sentence.parts:
            return
        # Names such as Łódź keep the case that they were given in.
        sentence.parts = unknown_words_as_fields(as_given, lacks)
        sentence.parts = Recaser(self.tokenizer, self.source)(sentence.parts)
        if not any(map(str.isalpha, joined([p for p in sentence.parts if p.kind == Kind.TEXT]))):
            sentence.answers = [Answer("".join(part.output for part in as_given), 0.0)]
