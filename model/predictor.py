"""What `attnflow.load` returns, whatever the task or the format: texts in, ranked answers out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Literal, Self, overload

from .. import InputError
from .confidence import ConfidenceFit
from .prediction import UNKNOWN_CHARACTERS, Answer, Prediction, Problem, warn_of
from .settings import DecodeSettings
from .vocabulary.directions import Direction
from .vocabulary.tokenizer import Tokenizer

GivenGlossary = str | os.PathLike[str] | Mapping[str, Any] | None
GlossaryReader = Callable[[str, Sequence[Direction]], Mapping[str, Any]]  # of a path


class Predictor(ABC):
    """A model that answers texts.

    attnflow itself calls `predict_with_details`, whose results carry their problems. The methods
    that give users bare text turn those into Python warnings.
    """

    source = "und"  # the languages, where they are known
    target = "und"
    directions: Sequence[Direction] = ()  # of a multilingual model
    confidence_fit: ConfidenceFit | None = None  # Only a translator that a run has scored has one.

    def __init__(
        self, task: Any, tokenizer: Tokenizer, decode: DecodeSettings, max_length: int
    ) -> None:
        self.task = task  # a `Task`, whose module imports this one
        self.tokenizer = tokenizer
        self.decode = decode
        self.max_length = max_length
        self.examples = task.examples_for(tokenizer, max_length)

    @abstractmethod
    def predict_with_details(self, texts: Iterable[str], n: int = 1) -> list[Prediction]:
        """Return each text's n best answers and its problems. A blank text gets an empty answer."""

    @overload
    def predict(self, texts: Iterable[str], *, details: Literal[False] = False) -> list[str]:
        """Return the best answer for each text."""

    @overload
    def predict(self, texts: Iterable[str], *, details: bool) -> list[str] | list[Prediction]:
        """Return the best answer for each text, with its details if they are asked for."""

    def predict(
        self, texts: Iterable[str], *, details: bool = False
    ) -> list[str] | list[Prediction]:
        """Return the best answer for each text, in order, and warn of any problem.

        With `details`, return objects with `text`, `confidence` and `problems`, and do not warn.
        """
        predictions = self.predict_with_details(texts)
        if details:
            return predictions
        warn_of(prediction.problems for prediction in predictions)
        return [prediction.text for prediction in predictions]

    def n_best(self, texts: Iterable[str], n: int) -> list[list[Answer]]:
        """Return up to n answers for each text with their scores, and warn of any problem."""
        predictions = self.predict_with_details(texts, n)
        warn_of(prediction.problems for prediction in predictions)
        return [prediction.answers for prediction in predictions]

    def using(self, decode: DecodeSettings) -> Self:
        """Return the same model with other decoding settings."""
        other = copy(self)
        other.decode = decode
        return other

    def in_direction(self, direction: Direction) -> Self:
        """Return the model that answers texts of these languages: this one, if it has no choice."""
        return self

    def between(self, source: str | None, target: str | None) -> Self:
        """Return the model set to a direction that a user asks for. Only a translator has any."""
        self.task.require("translate")
        return self

    def with_glossary(self, glossary: GivenGlossary) -> Self:
        """Return the model with these terms in place of its own. Only a translator takes any."""
        if glossary is not None:
            raise InputError(f"A glossary is for translation, and this is {self.task.noun}.")
        return self

    def with_options(
        self,
        source: str | None,
        target: str | None,
        glossary: GivenGlossary,
        read_glossary: GlossaryReader,
    ) -> Self:
        """Return the model as `attnflow.load` was asked to set it up."""
        return self.with_glossary(glossary)

    def length_with_terms(self, texts: Iterable[str]) -> int:
        """Count the characters that the model must write for texts under its glossary, if any."""
        return 0

    def open_ended_tokens(self, texts: Sequence[str]) -> int:
        """Count the tokens that the model may write for texts whose length does not bound it."""
        return 0


def as_list(texts: Iterable[str], n: int) -> list[str]:
    """Return a caller's texts as a list. Refuse a single string, and fewer answers than one."""
    if isinstance(texts, str):
        raise InputError("Give a list of texts, not one text: [text].")
    if n < 1:
        raise InputError("The number of answers must be at least 1.")
    return list(texts)


def unknown_character_problems(tokenizer: Tokenizer, text: str) -> list[Problem]:
    """Return a problem that names the text's characters that have no token, if there are any."""
    lacking = tokenizer.lacks(text)
    if not lacking:
        return []
    return [Problem(UNKNOWN_CHARACTERS, f"the model's vocabulary lacks {' '.join(lacking)}")]
