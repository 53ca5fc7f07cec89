"""Translation, the paper's task."""

from copy import copy, deepcopy
from typing import Self

import numpy as np

from ... import InputError
from ..attention_maps import AttentionMaps
from ..settings import DecodeSettings
from ..tokens import Hypothesis, Tokens
from ..translation.constraints import Constraints
from ..translation.translator import TextTranslator
from .base import Task
from .predictor import Seq2SeqPredictor


class Translator(TextTranslator, Seq2SeqPredictor):
    def constrained(
        self, sources: list[Tokens], constraints: list[Constraints], decode: DecodeSettings
    ) -> list[list[Hypothesis]]:
        from ..search.batches import search
        from ..search.constrained import speller_for

        if not sources:
            return []
        models, speller = [self.model, *self.other_models], speller_for(self.tokenizer)
        return search(models, self._rules(), sources, decode, decode.beam, constraints, speller)

    def log_probs(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        every = zip(self.logits(list(zip(sources, targets, strict=True))), targets, strict=True)
        return [
            rows.log_softmax(1)[list(range(len(gold))), gold.tolist()].tolist()
            for rows, gold in every
        ]

    def on(self, device: str) -> Self:
        """The same model on another device."""
        moved = copy(self)
        moved.model, *moved.other_models = (
            each if str(each.device) == device else deepcopy(each).to(device)
            for each in (self.model, *self.other_models)
        )
        return moved

    def ensemble(self, other: "Translator") -> Self:
        """Both models as one, which takes the mean of their probabilities."""
        if self.tokenizer.vocabulary() != other.tokenizer.vocabulary():
            raise InputError("The models of an ensemble must have the same vocabulary.")
        languages = [(each.source, each.target, each.directions) for each in (self, other)]
        if languages[0] != languages[1]:
            raise InputError("The models of an ensemble must translate in the same direction.")
        both = copy(self)
        both.other_models = [*self.other_models, other.model, *other.other_models]
        both.max_length = min(self.max_length, other.max_length)
        return both

    def attention(self, text: str, translation: str | None = None) -> AttentionMaps:
        """Neither may be blank or too long, since a picture of a part would mislead."""
        if self.directions and not self._has_direction:
            return self.between(None, None).attention(text, translation)
        sides = ("sentence", text, len(self._language_prefix)), ("translation", translation, 0)
        for what, given, added in sides:
            if given is None:
                continue
            (tokens,) = self.tokenizer.encode([given], target=what == "translation")
            if len(tokens) == 1:
                raise InputError(f"The {what} is blank.")
            if (size := len(tokens) + added) > (limit := self.max_length):
                raise InputError(f"The {what} has {size} tokens, but the model reads {limit}.")
        return super().attention(text, translation)

    def _tokens(self, text: str, number: int) -> Tokens:
        return np.array([*self._language_prefix, *super()._tokens(text, number)])


TASK = Task(
    name="translate",
    noun="a translation model",
    command="translate",
    reads="pairs",
    predictor=Translator,
    metrics=("bleu",),
    likelihood_metrics=(),
    translates=True,
    has_references=True,
)
