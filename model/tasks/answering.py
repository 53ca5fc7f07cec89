"""What the models of all tasks but translation share: texts in, ranked answers out."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ... import InputError
from ..attention_maps import END, AttentionMaps
from ..decoding.text import TextWarning
from ..decoding.text import Translation as Answer
from ..decoding.watching import watch
from ..network.transformer import Example, Transformer
from ..settings import DecodeSettings
from ..tokens import Tokens
from ..vocabulary import Vocabulary, tidy
from . import Task
from .examples import examples_for

__all__ = ["Answer", "CutWarning", "TextModel"]

BATCH_TOKENS = 4096


class CutWarning(TextWarning):
    """A text had more tokens than the model reads, and only its start was read."""


class TextModel(ABC):
    def __init__(
        self, model: Transformer, vocabulary: Vocabulary, decode: DecodeSettings, task: Task
    ) -> None:
        self.model, self.vocabulary, self.decode, self.task = model, vocabulary, decode, task
        self.max_length = model.settings.max_length
        self.examples = examples_for(task, vocabulary, self.max_length)

    @abstractmethod
    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        """Up to n for each text, best first."""

    @abstractmethod
    def attention(self, text: str, answer: str | None = None, /) -> AttentionMaps:
        """Each layer's weights as (heads, queries, keys), for this answer or else its own."""

    def using(self, decode: DecodeSettings) -> Self:
        """The same model with other decoding settings."""
        other = copy(self)
        other.decode = decode
        return other

    def predict(self, texts: Iterable[str]) -> list[str]:
        """The best answer for each text, in order."""
        return [best.text for best, *_ in self.n_best(texts, 1)]

    def n_best(self, texts: Iterable[str], n: int) -> list[list[Answer]]:
        """Up to n answers for each text with their scores. A blank text gets an empty one."""
        texts = listed(texts, n)
        given = {i: self._tokens(text, i + 1) for i, text in enumerate(texts) if tidy(text)}
        found = dict(zip(given, self._answers(list(given.values()), n), strict=True))
        return [found.get(index, [Answer("", 0.0)]) for index in range(len(texts))]

    def logits(self, examples: Sequence[Example]) -> Iterator[Tensor]:
        """For each example, a row for each of its predictions."""
        room = BATCH_TOKENS // self.max_length or 1
        for start in range(0, len(examples), room):
            part = examples[start : start + room]
            with torch.inference_mode():
                inputs = self.model.pack(part)
                logits = self.model.logits(self.model(inputs.source, inputs.target)).float()
            yield from logits.split_with_sizes([len(predicted) for _, predicted in part])

    def _tokens(self, text: str, number: int) -> Tokens:
        return self._fitting(self.vocabulary.encode([text])[0], number)

    def _fitting(self, tokens: Tokens, number: int) -> Tokens:
        if len(tokens) <= self.max_length:
            return tokens
        cause = f"{len(tokens)} tokens, but the model reads only the first {self.max_length}"
        warnings.warn(CutWarning(number, cause), stacklevel=2)
        return np.append(tokens[: self.max_length - 1], self.vocabulary.end)

    def _to_draw(self, text: str) -> Tokens:
        if not tidy(text):
            raise InputError("The text is blank.")
        return self._tokens(text, 1)

    def _maps(
        self, example: Example, answer: str, source: Tokens | None, target: Tokens | None
    ) -> AttentionMaps:
        """`source` and `target` are what the encoder reads and the decoder writes, if anything."""
        names = {self.vocabulary.end: END, self.vocabulary.mask: "<mask>"}
        piece = self.vocabulary.pieces.id_to_piece
        left, right = (
            [] if side is None else [names.get(t) or piece([t])[0] for t in side.tolist()]
            for side in (source, target)
        )
        return AttentionMaps(left, right, answer, **watch(self.model, *example))


def listed(texts: Iterable[str], n: int) -> list[str]:
    if isinstance(texts, str):
        raise InputError("Give a list of texts, not one text: [text].")
    if n < 1:
        raise InputError("The number of answers must be at least 1.")
    return list(texts)
