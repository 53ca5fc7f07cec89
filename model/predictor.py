"""What `attnflow.load` returns, whatever the task or the format: texts in, ranked answers out."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple, Self

from .. import InputError
from ..data.text.normalization import tidy
from .settings import DecodeSettings
from .vocabulary.directions import Direction
from .vocabulary.tokenizer import Tokenizer


class Answer(NamedTuple):
    text: str
    score: float


class TextWarning(UserWarning):
    """Something that the user should know of one text."""

    def __init__(self, number: int, cause: str) -> None:
        self.number, self.cause = number, cause  # the number counts the texts given, from 1
        super().__init__(f"text {number}: {cause}")


class LongInputWarning(TextWarning):
    """A text had more tokens than the model reads at once, and was cut or taken in parts."""


class UnknownCharacterWarning(TextWarning):
    """A text has characters that the model cannot read."""


class Predictor(ABC):
    tokenizer: Tokenizer
    decode: DecodeSettings
    max_length: int
    source = target = "und"  # the languages, where they are known
    directions: Sequence[Direction] = ()  # of a multilingual model
    marker = ""  # in a text, what the tokenizer never sees

    @abstractmethod
    def n_best(self, texts: Iterable[str], n: int) -> list[list[Answer]]:
        """Up to n answers for each text, best first. A blank text gets an empty one."""

    def predict(self, texts: Iterable[str]) -> list[str]:
        """The best answer for each text, in order."""
        return [best.text for best, *_ in self.n_best(texts, 1)]

    def using(self, decode: DecodeSettings) -> Self:
        """The same model with other decoding settings."""
        other = copy(self)
        other.decode = decode
        return other

    def in_direction(self, direction: Direction) -> Self:
        """The model that answers texts of these languages: this one, unless it has several."""
        return self

    def _checked(self, texts: Iterable[str], n: int) -> list[str]:
        for number, text in enumerate(texts := self._listed(texts, n), start=1):
            self._warn_of_lacking(tidy(text).replace(self.marker, ""), number)
        return texts

    def _warn_of_lacking(self, text: str, number: int) -> None:
        if lacking := self.tokenizer.lacks(text):
            cause = f"the model's vocabulary lacks {' '.join(lacking)}"
            warnings.warn(UnknownCharacterWarning(number, cause), stacklevel=4)

    @staticmethod
    def _listed(texts: Iterable[str], n: int) -> list[str]:
        if isinstance(texts, str):
            raise InputError("Give a list of texts, not one text: [text].")
        if n < 1:
            raise InputError("The number of answers must be at least 1.")
        return list(texts)
