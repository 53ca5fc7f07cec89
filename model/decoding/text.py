"""All that lies between a user's text and the sentences that a model gets. It needs no PyTorch."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

from ... import InputError
from ...data.text.languages import base_language
from ..languages import Direction, choose_direction, name_of
from ..normalization import tidy
from ..predictor import Answer
from ..tokenizer import LANGUAGE_CODE
from .attempts import Sentence, SentenceTranslator
from .glossary import Glossary, terms_for
from .mending import Recaser, is_in_capitals, visible
from .placeholders import Kind, parse
from .sentences import split

VERSION = 3  # part of cache keys: raise it when the same model and settings give other translations
GivenGlossary = str | os.PathLike[str] | Mapping[str, Any] | None


def _no_reader(path: str, directions: Sequence[Direction]) -> Mapping[str, Any]:
    raise InputError("This model cannot read a glossary's file. Give its terms as a mapping.")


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
        return self.between(*direction) if self.directions else self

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
        self._answer([sentence for sentences, _ in cut for sentence in sentences], decode, n)
        return [self._join([each.answers for each in sentences], gaps) for sentences, gaps in cut]

    def glossary(self) -> Glossary:
        """Unless a multilingual model is told its source, the terms of every source count."""
        terms, own = self.decode.glossary, (self.source, self.target)
        others = (each for each in self.directions if each[1] == own[1] and not self._given_source)
        names = tuple(map(name_of, [own, *others]))
        if (last := self._glossaries.get(names)) is None or last[0] != terms:
            last = self._glossaries[names] = deepcopy(terms), Glossary(terms_for(terms, *names))
        return last[1]

    def _cut(self, text: str, number: int, glossary: Glossary) -> tuple[list[Sentence], list[str]]:
        """Its sentences, mended, and the text that is copied around them."""
        mends, indentation = self.decode.mend_text, ""
        if mends and text.strip() and not any(map(str.isalpha, text)):
            return [], [" ".join(text.splitlines())]
        if mends and (text := visible(text)).strip():
            indentation = re.findall(r"^[ \t\xa0\u3000]*", text)[0]
        code = f"{found[0]} " if (found := LANGUAGE_CODE.match(text := tidy(text))) else ""
        text = text.removeprefix(code.strip()).lstrip()
        parts = glossary.marked(parse(text, self.decode.keep_placeholders, emoji=mends))
        given, gaps = split(parts, base_language(self.source), self.decode)
        mended = list(map(Recaser(self.tokenizer, self.source), given)) if mends else given
        words = (part.text for sentence in mended for part in sentence if part.kind == Kind.TEXT)
        self._warn_of_lacking("".join(words), number)
        in_markup = any(part.kind not in (Kind.TEXT, Kind.TERM) for part in parts)
        sentences = [
            Sentence(number, code, new, new != old and is_in_capitals(old), in_markup)
            for old, new in zip(given, mended, strict=True)
        ]
        return sentences, [indentation + gaps[0], *gaps[1:]]
