"""All that lies between a user's text and a search over tokens. It needs no PyTorch."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import InputError
from ..predictor import Answer, LongInputWarning, Predictor, TextWarning
from ..settings import DecodeSettings
from ..tokenizer import LANGUAGE_CODE, base_code, tidy
from ..tokens import Tokens
from . import placeholders

SENTENCE_ENDS = tuple(".!?;。！？।؟")
UNSPACED = ("zh", "ja")  # languages with no space between sentences


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float  # log-probability, divided by the length penalty


class PlaceholderWarning(TextWarning):
    """A placeholder or an address did not come through unchanged."""


class TextTranslator(Predictor):
    search: Callable[[list[Tokens], DecodeSettings, int], list[list[Hypothesis]]]  # the n best

    def translate(self, texts: Iterable[str], *, beam: int | None = None) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one."""
        return [best.text for best, *_ in self.n_best(texts, 1, beam=beam)]

    def n_best(
        self, texts: Iterable[str], n: int, *, beam: int | None = None
    ) -> list[list[Answer]]:
        """Up to n translations of each text with their scores, best first."""
        if beam is not None and beam < 1:
            raise InputError("The beam must be at least 1.")
        decode = replace(self.decode, beam=max(n, beam or self.decode.beam))
        paragraphs = [self._sentences(tidy(text)) for text in self._checked(texts, n)]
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
    ) -> list[list[Answer]]:
        encoded = self.tokenizer.encode([sentence for _, sentence in numbered])
        parts = [list(self._split(t, i)) for t, (i, _) in zip(encoded, numbered, strict=True)]
        found = (
            [Answer(self.tokenizer.decode(each.tokens), each.score) for each in hypotheses]
            for hypotheses in self.search([part for each in parts for part in each], decode, n)
        )
        return [self._join([next(found) for _ in sentence]) for sentence in parts]

    def _mend_placeholders(
        self,
        numbered: list[tuple[int, str]],
        results: list[list[Answer]],
        decode: DecodeSettings,
        n: int,
    ) -> None:
        """Where one was lost, try again with stand-ins, and failing that, say so."""
        spoilt = {}
        for index, (_, sentence) in enumerate(numbered):
            if placeholders.is_all_placeholders(sentence):
                results[index] = [Answer(sentence.strip(), 0.0)]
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
            cause = f"{len(tokens)} tokens, but the model reads {limit} at once"
            warnings.warn(LongInputWarning(number, f"{cause}; translated in parts"), stacklevel=6)
            while len(tokens) > limit // 2:  # half, to leave room for a longer translation
                cut = self._best_cut(tokens[: limit // 2].tolist())
                yield np.append(tokens[:cut], self.tokenizer.eos_id)
                tokens = tokens[cut:]
        if len(tokens) > 1:
            yield tokens

    def _best_cut(self, tokens: list[int]) -> int:
        """After the last sentence, or else before the last word, or else before the last token."""
        pieces = self.tokenizer.pieces(tokens)
        return max(
            range(1, len(pieces)),
            key=lambda at: (pieces[at - 1].endswith(SENTENCE_ENDS), pieces[at][0] in "▁Ġ", at),
        )

    def _join(self, parts: list[list[Answer]]) -> list[Answer]:
        """The best parts together, then the second best, and so on. Scores add up."""
        space = "" if base_code(self.target) in UNSPACED else " "
        ranks = range(max(map(len, parts), default=1))
        rows = ([part[min(rank, len(part) - 1)] for part in parts] for rank in ranks)
        return [
            Answer(space.join(t.text for t in row if t.text), sum((t.score for t in row), 0.0))
            for row in rows
        ]
