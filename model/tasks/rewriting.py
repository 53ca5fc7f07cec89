"""An encoder-decoder that answers a whole text at once: a summarizer."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..attention_maps import AttentionMaps
from ..decoding.text import Hypothesis
from ..decoding.translator import Translator
from ..tokens import Tokens
from .answering import Answer, TextModel


class Rewriter(TextModel):
    @cached_property
    def searcher(self) -> Translator:
        return Translator(self.model, self.vocabulary, self.decode)

    def attention(self, text: str, answer: str | None = None, /) -> AttentionMaps:
        source = self._to_draw(text)
        if answer is None:
            written = self._search([source], 1)[0][0].tokens
            target, answer = np.array([*written, self.vocabulary.end]), self._text(source, written)
        else:
            (target,) = self.vocabulary.encode([answer], self.max_length, target=True)
        return self._maps((source, target), answer, source, target)

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        return [
            [Answer(self._text(source, each.tokens), each.score) for each in found]
            for source, found in zip(texts, self._search(texts, n), strict=True)
        ]

    def _search(self, texts: list[Tokens], n: int) -> list[list[Hypothesis]]:
        return self.searcher._search(texts, replace(self.decode, beam=max(n, self.decode.beam)), n)

    def _text(self, source: Tokens, written: list[int]) -> str:
        return self.vocabulary.decode(written)


class Summarizer(Rewriter):
    def summarize(self, texts: Iterable[str]) -> list[str]:
        return self.predict(texts)
