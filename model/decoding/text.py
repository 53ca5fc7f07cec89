"""All that lies between a user's text and a search over tokens. It needs no PyTorch."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ... import InputError
from ..settings import DecodeSettings
from ..tokens import Tokens
from ..vocabulary import LANGUAGE_CODE, Vocabulary, base_code, tidy
from . import placeholders

SENTENCE_ENDS = tuple(".!?;。！？।؟")
UNSPACED = ("zh", "ja")  # languages with no space between sentences


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float  # log-probability, divided by the length penalty


class Translation(NamedTuple):
    text: str
    score: float


class TextWarning(UserWarning):
    """Something that the user should know of one text."""

    def __init__(self, number: int, cause: str) -> None:
        self.number, self.cause = number, cause  # the number counts the texts given, from 1
        super().__init__(f"text {number}: {cause}")


class LongInputWarning(TextWarning):
    """A sentence had more tokens than the model reads at once, and was translated in parts."""

    def __init__(self, number: int, tokens: int, limit: int) -> None:
        cause = f"{tokens} tokens, but the model reads {limit} at once; translated in parts"
        super().__init__(number, cause)


class PlaceholderWarning(TextWarning):
    """A placeholder or an address did not come through unchanged."""


class TextTranslator(ABC):
    vocabulary: Vocabulary
    decode: DecodeSettings
    max_length: int
    source = target = "und"  # the languages, where they are known

    @abstractmethod
    def _search(
        self, sources: list[Tokens], decode: DecodeSettings, n: int
    ) -> list[list[Hypothesis]]:
        """Up to n hypotheses for each source, best first."""

    def on(self, device: str) -> Self:
        """The same model on another device."""
        return self

    def using(self, decode: DecodeSettings) -> Self:
        """The same model with other decoding settings."""
        other = copy(self)
        other.decode = decode
        return other

    def translate(self, texts: Iterable[str], *, beam: int | None = None) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one."""
        return [best.text for best, *_ in self.n_best(texts, 1, beam=beam)]

    def predict(self, texts: Iterable[str]) -> list[str]:
        """The same, under the name that the models of all tasks share."""
        return self.translate(texts)

    def n_best(
        self, texts: Iterable[str], n: int, *, beam: int | None = None
    ) -> list[list[Translation]]:
        """Up to n translations of each text with their scores, best first."""
        if isinstance(texts, str):
            raise InputError("Give a list of texts, not one text: translate([text]).")
        if n < 1 or (beam is not None and beam < 1):
            raise InputError("The beam and the number of translations must be at least 1.")
        decode = replace(self.decode, beam=max(n, beam or self.decode.beam))
        paragraphs = [self._sentences(tidy(text)) for text in texts]
        numbered = [(i, each) for i, text in enumerate(paragraphs, start=1) for each in text]
        results = self._sentence_by_sentence(numbered, decode, n)
        if decode.keep_placeholders:
            self._mend_placeholders(numbered, results, decode, n)
        found = iter(results)
        return [self._join([next(found) for _ in text]) for text in paragraphs]

    def _sentences(self, text: str) -> list[str]:
        """A model that was trained on single sentences would translate only the first."""
        if not self.decode.split_sentences:
            return [text]
        from sentencex import segment

        code = f"{found[0]} " if (found := LANGUAGE_CODE.match(text)) else ""
        sentences = segment(base_code(self.source), text.removeprefix(code.strip()).lstrip())
        return [code + sentence for sentence in placeholders.rejoined(sentences)]

    def _sentence_by_sentence(
        self, numbered: list[tuple[int, str]], decode: DecodeSettings, n: int
    ) -> list[list[Translation]]:
        encoded = self.vocabulary.encode([sentence for _, sentence in numbered])
        parts = [list(self._split(t, i)) for t, (i, _) in zip(encoded, numbered, strict=True)]
        found = (
            [Translation(self.vocabulary.decode(each.tokens), each.score) for each in hypotheses]
            for hypotheses in self._search([part for each in parts for part in each], decode, n)
        )
        return [self._join([next(found) for _ in sentence]) for sentence in parts]

    def _mend_placeholders(
        self,
        numbered: list[tuple[int, str]],
        results: list[list[Translation]],
        decode: DecodeSettings,
        n: int,
    ) -> None:
        """Where one was lost, try again with stand-ins, and failing that, say so."""
        spoilt = {}
        for index, (_, sentence) in enumerate(numbered):
            if placeholders.is_all_placeholders(sentence):
                results[index] = [Translation(sentence.strip(), 0.0)]
            elif placeholders.lost(sentence, results[index][0].text):
                spoilt[index] = placeholders.disguise(sentence)
        disguised = [(numbered[index][0], text) for index, (text, _) in spoilt.items()]
        retried = self._sentence_by_sentence(disguised, decode, max(n, decode.beam))
        for (index, (_, originals)), tries in zip(spoilt.items(), retried, strict=True):
            number, sentence = numbered[index]
            revealed = (t._replace(text=placeholders.reveal(t.text, originals)) for t in tries)
            if intact := [each for each in revealed if not placeholders.lost(sentence, each.text)]:
                results[index] = intact[:n]
            else:
                missing = " ".join(placeholders.lost(sentence, results[index][0].text))
                warning = PlaceholderWarning(number, f"the translation lacks {missing}")
                warnings.warn(warning, stacklevel=4)

    def _split(self, tokens: Tokens, number: int) -> Iterator[Tokens]:
        """No part for a blank text, several for one that is too long, and otherwise one."""
        if len(tokens) > (limit := self.max_length):
            warnings.warn(LongInputWarning(number, len(tokens), limit), stacklevel=6)
            while len(tokens) > limit // 2:  # half, to leave room for a longer translation
                cut = self._best_cut(tokens[: limit // 2].tolist())
                yield np.append(tokens[:cut], self.vocabulary.end)
                tokens = tokens[cut:]
        if len(tokens) > 1:
            yield tokens

    def _best_cut(self, tokens: list[int]) -> int:
        """After the last sentence, or else before the last word, or else before the last token."""
        pieces = self.vocabulary.pieces.id_to_piece(tokens)
        return max(
            range(1, len(pieces)),
            key=lambda at: (pieces[at - 1].endswith(SENTENCE_ENDS), pieces[at][0] == "▁", at),
        )

    def _join(self, parts: list[list[Translation]]) -> list[Translation]:
        """The best parts together, then the second best, and so on. Scores add up."""
        space = "" if base_code(self.target) in UNSPACED else " "
        ranks = range(max(map(len, parts), default=1))
        rows = ([part[min(rank, len(part) - 1)] for part in parts] for rank in ranks)
        return [
            Translation(space.join(t.text for t in row if t.text), sum((t.score for t in row), 0.0))
            for row in rows
        ]
