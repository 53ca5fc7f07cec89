"""What the predictors of all tasks share: a network, and how texts reach it."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ... import InputError
from ...data.text.normalization import tidy
from ..attention_maps import END, AttentionMaps
from ..predictor import Answer, LongInputWarning, Predictor
from ..settings import DecodeSettings
from ..tokens import Example, Hypothesis, Tokens
from ..vocabulary.tokenizer import Tokenizer
from .base import Task

if TYPE_CHECKING:
    from torch import Tensor

    from ..network.base import Network
    from ..search.beam import Rules

BATCH_TOKENS = 4096
MASK = "<mask>"


class NetworkPredictor(Predictor):
    def __init__(
        self, task: Task, model: "Network", tokenizer: Tokenizer, decode: DecodeSettings
    ) -> None:
        self.task, self.model, self.tokenizer, self.decode = task, model, tokenizer, decode
        self.max_length = model.settings.max_length
        self.examples = task.examples_for(tokenizer, self.max_length)
        self.reserved, self.blank = tokenizer.reserved(), tokenizer.blank()
        self.other_models: list[Network] = []  # the other members of an ensemble

    @abstractmethod
    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        """Up to n for each text, best first."""

    def attention(self, text: str, answer: str | None = None, /) -> AttentionMaps:
        """Each layer's weights as (heads, queries, keys), for this answer or else its own."""
        from ..network.attention_hooks import attention_weights

        if not tidy(text):
            raise InputError("The text is blank.")
        example, answer = self._attention_example(text, answer)
        weights = attention_weights(self.model, example)  # which refuses a network that has none
        names = dict(enumerate(self.tokenizer.vocabulary())) | {self.tokenizer.eos_id: END}
        names |= {self.tokenizer.unk_id: MASK} if self.task.noise else {}
        source, target = (
            [names[token] for token in side.tolist()] if stack in self.task.stacks else []
            for stack, side in zip(("encoder", "decoder"), example, strict=True)
        )
        return AttentionMaps(source, target, answer, **weights)

    def n_best(self, texts: Iterable[str], n: int) -> list[list[Answer]]:
        texts = self._checked(texts, n)
        given = {i: self._tokens(text, i + 1) for i, text in enumerate(texts) if tidy(text)}
        found = dict(zip(given, self._answers(list(given.values()), n), strict=True))
        return [found.get(index, [Answer("", 0.0)]) for index in range(len(texts))]

    def logits(self, examples: Sequence[Example]) -> Iterator["Tensor"]:
        """For each example, a row for each of its predictions."""
        from torch import inference_mode

        room = BATCH_TOKENS // self.max_length or 1
        for part in (examples[start : start + room] for start in range(0, len(examples), room)):
            with inference_mode():
                logits = self.model(self.model.collate(part)).float()
            yield from logits.split_with_sizes([len(predicted) for _, predicted in part])

    def _tokens(self, text: str, number: int) -> Tokens:
        (tokens,) = self.tokenizer.encode([text])
        if len(tokens) <= self.max_length:
            return tokens
        cause = f"{len(tokens)} tokens, but the model reads only the first {self.max_length}"
        warnings.warn(LongInputWarning(number, cause), stacklevel=2)
        return np.append(tokens[: self.max_length - 1], self.tokenizer.eos_id)

    @abstractmethod
    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        """The example whose attention is drawn, and its answer."""


class Seq2SeqPredictor(NetworkPredictor):
    """An encoder-decoder, which searches for its answer."""

    def search(self, texts: list[Tokens], decode: DecodeSettings, n: int) -> list[list[Hypothesis]]:
        from ..search.batches import search

        return search([self.model, *self.other_models], self._rules(), texts, decode, n)

    def _rules(self) -> "Rules":
        from ..search.beam import Rules

        return Rules.of(self.tokenizer.eos_id, self.reserved, self.blank, self.model.device)

    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        source = self._tokens(text, 1)
        if answer is not None:
            return (source, *self.tokenizer.encode([answer], self.max_length, target=True)), answer
        written = self.search([source], self.decode, 1)[0][0].tokens  # its text may give others
        return (source, np.array([*written, self.tokenizer.eos_id])), self._text(source, written)

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        found = self.search(texts, replace(self.decode, beam=max(n, self.decode.beam)), n)
        return [
            [Answer(self._text(source, each.tokens), each.score) for each in hypotheses]
            for source, hypotheses in zip(texts, found, strict=True)
        ]

    def _text(self, source: Tokens, written: list[int]) -> str:
        return self.tokenizer.decode(written)
