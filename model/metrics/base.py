"""What a metric is: statistics for each sentence, and a score that follows from them.

Counting is slow, above all for TER, and is done once. A score, its interval, a paired test and the
score of any subset of the sentences are then all worked out from the same counts.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import InputError
from .references import References, by_line, composed_alike

Texts = Sequence[str]
Counts = list[list[float]]  # a row for each sentence
CountArray = NDArray[np.float64]  # the same rows, as an array
Draws = Iterable[NDArray[np.int64]]  # for each bootstrap resample, the numbers of its sentences


class Likelihoods(NamedTuple):
    """How well a model predicted the right tokens. Each array has an entry for each text."""

    losses: NDArray[np.float64]  # the summed negative log-likelihood, in nats
    hits: NDArray[np.float64]  # how many predictions were right
    predictions: NDArray[np.float64]  # how many were made
    signature: str  # what must be equal for two models' losses to be of the same predictions


@dataclass(frozen=True)
class Outputs:
    """What a system gave for some texts, with all else that a metric may need to score it."""

    hypotheses: Texts
    references: References
    language: str | None = None  # of the hypotheses
    sources: Texts = ()
    likelihoods: Likelihoods | None = None

    @cached_property
    def lines(self) -> list[tuple[str, list[str]]]:
        """Each hypothesis with its references that are not blank, all in one Unicode form."""
        size = len(self.hypotheses)
        # Given references nested the wrong way round, sacreBLEU silently scores one sentence.
        if any(isinstance(stream, str) or len(stream) != size for stream in self.references):
            raise InputError(f"Each reference must be a list of {size} sentences.")
        lines = []
        for hypothesis, references in zip(self.hypotheses, by_line(self.references), strict=True):
            composed = composed_alike([hypothesis, *references])
            lines.append((composed[0], composed[1:]))
        return lines


class Statistics(NamedTuple):
    """A metric's counts for each sentence, and the signature that says how they were counted."""

    counts: Counts
    signature: str


@dataclass(frozen=True)
class Metric(ABC):
    """A way to score a system. A new one is a subclass, and an entry in `names.METRICS`."""

    key: str  # in results, recipes and MLflow
    title: str  # for people
    decimals: int = 2

    higher_is_better: ClassVar[bool] = True
    needs_model: ClassVar[bool] = False  # so stored text is not enough to count it again
    is_per_sentence: ClassVar[bool] = True  # so its counts can score any part of a set
    is_per_token: ClassVar[bool] = False  # so it compares only models with one vocabulary

    @abstractmethod
    def statistics(self, outputs: Outputs) -> Statistics:
        """Count a row of numbers for each sentence, and give the signature of that count."""

    @abstractmethod
    def score(self, counts: Counts | CountArray) -> float:
        """Return the score of the sentences that have these rows of counts."""

    def sentence_scores(self, counts: Counts) -> list[float]:
        """Return the score that each sentence would have alone."""
        return [self.score([row]) for row in counts]

    def resampled_scores(self, counts: CountArray, draws: Draws) -> NDArray[np.floating]:
        """Return the score of each bootstrap resample of the sentences."""
        return np.array([self.score(counts[drawn]) for drawn in draws])

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes a better score a larger number."""
        return 1 if self.higher_is_better else -1

    def written(self, value: float, fewer: int = 0, form: str = "") -> str:
        """Format a score, with `fewer` decimals than usual. A `form` of "+" shows its sign."""
        return f"{value:{form}.{self.decimals - fewer}f}"


class RatioMetric(Metric):
    """A metric that counts a numerator and a denominator for each sentence, such as a mean."""

    def score(self, counts: Counts | CountArray) -> float:
        """Return the sum of the numerators over that of the denominators, or 0 if that is 0."""
        numerator, denominator = np.asarray(counts, dtype=np.float64).sum(axis=0)
        return float(numerator / denominator) if denominator else 0.0
