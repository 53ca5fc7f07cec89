"""What a model gives for one text: its answers, a confidence, and what is wrong."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from .confidence import Evidence
from .settings import DecodeSettings
from .tokens import Hypothesis

# The kinds of problem. Those of a translation's checks are "tags", "numbers", "terms" and
# "repeats" (data/text/checks.py).
LONG_INPUT = "long_input"
UNKNOWN_CHARACTERS = "unknown_characters"
GUESSED_PLACEHOLDER = "guessed_placeholder"
LENGTH = "length"
CONFIDENCE_PER_PROBLEM = 0.5  # Each kind of problem multiplies the confidence by this.


class Answer(NamedTuple):
    """One of a model's outputs for a text, with the score that ranks it."""

    text: str
    score: float


class Problem(NamedTuple):
    """Something that the user should know of one text or of its answer."""

    kind: str
    message: str


class Grounds(NamedTuple):
    """All that the confidence in a text's answer is computed from, but for the model's fit."""

    evidence: Sequence[Evidence]  # on each sentence that was translated
    problem_kinds: int


def lowered(confidence: float, problem_kinds: int) -> float:
    """Return the confidence in an answer, once it is known to have so many kinds of problem."""
    # A model whose weights are not finite gives NaN, which JSON cannot hold.
    confidence = 0.0 if math.isnan(confidence) else min(confidence, 1.0)
    return confidence * CONFIDENCE_PER_PROBLEM**problem_kinds


@dataclass(frozen=True)
class Prediction:
    """A model's result for one text, such as a translation."""

    answers: list[Answer]  # best first
    confidence: float  # in the best answer, from 0 to 1
    problems: list[Problem]  # of the text and of the best answer
    grounds: Grounds = field(repr=False, compare=False)

    @classmethod
    def of(
        cls,
        answers: list[Answer],
        confidence: float,
        problems: Iterable[Problem],
        evidence: Sequence[Evidence] = (),
    ) -> Self:
        """Make a result with the model's confidence, lowered by the problems."""
        distinct = list(dict.fromkeys(problems))
        kinds = len({problem.kind for problem in distinct})
        return cls(answers, lowered(confidence, kinds), distinct, Grounds(evidence, kinds))

    @property
    def text(self) -> str:
        """The best answer."""
        return self.answers[0].text

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints for a line."""
        problems = [problem._asdict() for problem in self.problems]
        return {"text": self.text, "confidence": round(self.confidence, 4), "problems": problems}


def mean_token_probability(hypothesis: Hypothesis, decode: DecodeSettings) -> float:
    """Return the geometric mean of the probabilities of a hypothesis's tokens and its end token."""
    length = len(hypothesis.tokens) + 1
    return math.exp(hypothesis.score * decode.penalty(length) / length)


class TextWarning(UserWarning):
    """A problem of one text, as it is told to a Python caller who does not ask for details."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"text {number}: {cause}")
        self.number = number  # counts the texts given, from 1
        self.cause = cause


class LongInputWarning(TextWarning):
    """A text had more tokens than the model reads at once, and was cut or taken in parts."""


class UnknownCharacterWarning(TextWarning):
    """A text has characters that the model cannot read."""


class FidelityWarning(TextWarning):
    """A translation lacks a number or a term, repeats itself, or was stopped."""


class PlaceholderWarning(FidelityWarning):
    """The model left out a placeholder or an address, so it may stand in a wrong place."""


_WARNING_CLASSES: dict[str, type[TextWarning]] = {
    LONG_INPUT: LongInputWarning,
    UNKNOWN_CHARACTERS: UnknownCharacterWarning,
    GUESSED_PLACEHOLDER: PlaceholderWarning,
}


def warn_of(problems_by_text: Iterable[Sequence[Problem]]) -> None:
    """Issue a Python warning for each problem. Only the methods that users call do this."""
    for number, problems in enumerate(problems_by_text, start=1):
        for problem in problems:
            category = _WARNING_CLASSES.get(problem.kind, FidelityWarning)
            warnings.warn(category(number, problem.message), stacklevel=3)
