"""Translation, the paper's task."""

from copy import copy, deepcopy
from typing import Self

import numpy as np

from ... import InputError
from ..attention_maps import AttentionMaps
from ..decoding.attempts import Hypothesis
from ..decoding.drafts import Constraints
from ..decoding.text import TextTranslator
from ..settings import DecodeSettings
from ..tokens import Tokens
from .base import Task
from .predictor import Seq2SeqPredictor


class Translator(TextTranslator, Seq2SeqPredictor):
    def constrained(
        self, sources: list[Tokens], constraints: list[Constraints], decode: DecodeSettings
    ) -> list[list[Hypothesis]]:
        from ..decoding.batches import search
        from ..decoding.constrained import Speller

        if not sources:
            return []
        steering, models = (constraints, Speller(self.tokenizer)), [self.model, *self.partners]
        return search(models, self._rules(), sources, decode, decode.beam, steering)

    def log_probs(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        every = zip(self.logits(list(zip(sources, targets, strict=True))), targets, strict=True)
        return [
            rows.log_softmax(1)[list(range(len(gold))), gold.tolist()].tolist()
            for rows, gold in every
        ]

    def on(self, device: str) -> Self:
        """The same model on another device."""
        moved = copy(self)
        moved.model, *moved.partners = (
            each if str(each.device) == device else deepcopy(each).to(device)
            for each in (self.model, *self.partners)
        )
        return moved

    def ensemble(self, other: "Translator") -> Self:
        """Both models as one, which takes the mean of their probabilities."""
        if self.tokenizer.vocabulary() != other.tokenizer.vocabulary():
            raise InputError("The models of an ensemble must have the same vocabulary.")
        if (self.source, self.target, self.directions) != (
            other.source,
            other.target,
            other.directions,
        ):
            raise InputError("The models of an ensemble must translate in the same direction.")
        both = copy(self)
        both.partners = [*self.partners, other.model, *other.partners]
        both.max_length = min(self.max_length, other.max_length)
        return both

    def attention(self, text: str, translation: str | None = None) -> AttentionMaps:
        """Neither may be blank or too long, since a picture of a part would mislead."""
        if self.directions and not self._is_set:
            return self.between(None, None).attention(text, translation)
        for what, given in (("sentence", text), ("translation", translation)):
            if given is not None:
                size = len(self.tokenizer.encode([given], target=what == "translation")[0])
                if not 1 < size <= self.max_length:
                    long = f"has {size} tokens, but the model reads {self.max_length}"
                    raise InputError(f"The {what} {long if size > 1 else 'is blank'}.")
        return super().attention(text, translation)

    def _tokens(self, text: str, number: int) -> Tokens:
        return np.array(
            [*self._lead, *super()._tokens(text, number)[: self.max_length - len(self._lead)]]
        )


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
