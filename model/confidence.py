"""Confidence in a translation: the chrF that it can be expected to have, as a share of 100.

A search leaves evidence on each sentence. A regression, which is fitted to the chrF of the
validation set's translations, turns that into a confidence.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from .settings import DecodeSettings
from .tokens import Hypothesis

Evidence = dict[str, float]  # on one sentence's translation, by the names below

MEAN_LOG_P = "mean_log_p"  # of its tokens
LOG_P_BY_CHARACTER = "log_p_by_character"  # the same mean, weighted by the tokens' characters
PAIR_PROBABILITY = "pair_probability"  # the mean probability of two tokens in a row
SOURCE_TOKENS = "log_source_tokens"
TOKENS = "log_tokens"
CHARACTERS = "log_characters"
FAILED_CHECKS = "failed_checks"  # 1 if it is from the constrained search, or else 0

_LENGTHS = (SOURCE_TOKENS, TOKENS, CHARACTERS)
# Only beam search on a network gives each token's probability. The second set does without.
FEATURE_SETS = (
    (PAIR_PROBABILITY, LOG_P_BY_CHARACTER, SOURCE_TOKENS, CHARACTERS),
    (MEAN_LOG_P, *_LENGTHS, FAILED_CHECKS),
)
FEWEST_SENTENCES = 100  # to fit on
RIDGE = 2.0  # the penalty on the squares of the standardised weights
NEWTON_STEPS = 12
FOLDS = 5


def evidence_of(
    best: Hypothesis,
    pieces: Sequence[str],
    source_tokens: int,
    decode: DecodeSettings,
    failed_checks: bool,
) -> Evidence:
    """Return the evidence on a hypothesis, whose tokens have these names in the vocabulary."""
    sizes = [*map(len, pieces), 1]  # The end token counts as one character.
    evidence = {
        MEAN_LOG_P: best.score * decode.penalty(len(sizes)) / len(sizes),
        SOURCE_TOKENS: math.log(source_tokens),
        TOKENS: math.log(len(sizes)),
        CHARACTERS: math.log(sum(sizes)),
        FAILED_CHECKS: float(failed_checks),
    }
    if len(best.log_probs) > 1:
        weighted = (log_p * size for log_p, size in zip(best.log_probs, sizes, strict=True))
        evidence[LOG_P_BY_CHARACTER] = sum(weighted) / sum(sizes)
        pairs = [math.exp(first + second) for first, second in pairwise(best.log_probs)]
        evidence[PAIR_PROBABILITY] = sum(pairs) / len(pairs)
    return evidence


@dataclass(frozen=True)
class Regression:
    """A logistic function of some of the evidence."""

    intercept: float
    weights: Mapping[str, float]
    # A length counts as no less and no more than any that the fit has seen. Otherwise a title or
    # a very long sentence would be judged by its length alone.
    ranges: Mapping[str, Sequence[float]]

    def __call__(self, evidence: Evidence) -> float:
        """Return the confidence in a sentence, from 0 to 1."""
        log_odds = self.intercept
        for name, weight in self.weights.items():
            low, high = self.ranges.get(name, (-math.inf, math.inf))
            log_odds += weight * min(max(evidence[name], low), high)
        return (1 + math.tanh(log_odds / 2)) / 2  # the sigmoid, in a form that cannot overflow

    @classmethod
    def fit(cls, names: Sequence[str], evidence: Sequence[Evidence], chrf: Sequence[float]) -> Self:
        """Fit the weights of these features to each sentence's chrF, by Newton's method."""
        values = np.array([[sentence[name] for name in names] for sentence in evidence])
        means = values.mean(axis=0)
        # A rare event keeps its scale, so that a few cases cannot give it a large weight.
        keeps_scale = (np.array(names) == FAILED_CHECKS) | (values.std(axis=0) < 1e-6)
        scales = np.where(keeps_scale, 1.0, values.std(axis=0))
        inputs = np.column_stack([np.ones(len(values)), (values - means) / scales])
        targets = np.array(chrf) / 100
        penalty = np.diag([1e-3, *[RIDGE] * len(names)])
        coefficients = np.zeros(len(names) + 1)
        for _ in range(NEWTON_STEPS):
            predicted = (1 + np.tanh(inputs @ coefficients / 2)) / 2
            gradient = inputs.T @ (predicted - targets) + penalty @ coefficients
            hessian = (inputs.T * predicted * (1 - predicted)) @ inputs + penalty
            coefficients -= np.linalg.solve(hessian, gradient)
        weights = coefficients[1:] / scales
        ranges = {
            name: [float(column.min()), float(column.max())]
            for name, column in zip(names, values.T, strict=True)
            if name in _LENGTHS
        }
        intercept = float(coefficients[0] - weights @ means)
        return cls(intercept, dict(zip(names, weights.tolist(), strict=True)), ranges)


@dataclass(frozen=True)
class ConfidenceFit:
    """A model's regressions. A sentence is judged by the first for which it has the evidence."""

    regressions: tuple[Regression, ...]

    def __call__(self, evidence: Evidence) -> float:
        """Return the confidence in one sentence, from 0 to 1."""
        for regression in self.regressions:
            if regression.weights.keys() <= evidence.keys():
                return regression(evidence)
        return math.exp(evidence[MEAN_LOG_P])  # A later release has fitted it on other evidence.

    @classmethod
    def of(cls, lines: Sequence[Sequence[Evidence]], chrf: Sequence[float]) -> Self | None:
        """Fit on the evidence on each line's sentences, and on that line's chrF.

        The result is None for too few sentences, or if the fit predicts unseen sentences no better
        than their mean does. That is so when a model gets every line right.
        """
        pairs = [
            (sentence, score)
            for line, score in zip(lines, chrf, strict=True)
            for sentence in line
            if all(map(math.isfinite, sentence.values()))
        ]
        regressions = []
        for names in FEATURE_SETS:
            usable = [pair for pair in pairs if set(names) <= pair[0].keys()]
            if len(usable) >= FEWEST_SENTENCES:
                regressions.append(Regression.fit(names, *zip(*usable, strict=True)))
        if not regressions or not _beats_the_mean(FEATURE_SETS[-1], pairs):
            return None
        return cls(tuple(regressions))

    def to_json(self) -> bytes:
        """Return the content of the file in which a model's folder holds the fit."""
        return json.dumps(asdict(self), indent=2).encode()

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Read what `to_json` has written. Raises ValueError for anything else."""
        try:
            regressions = [
                Regression(
                    float(stored["intercept"]),
                    {name: float(weight) for name, weight in stored["weights"].items()},
                    {
                        name: [float(low), float(high)]
                        for name, (low, high) in stored["ranges"].items()
                    },
                )
                for stored in json.loads(content)["regressions"]
            ]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(error) from None
        return cls(tuple(regressions))


def _beats_the_mean(names: Sequence[str], pairs: Sequence[tuple[Evidence, float]]) -> bool:
    """Return whether a regression has a lower squared error than the mean, by cross-validation."""
    errors = []
    for fold in range(FOLDS):
        others = [pair for index, pair in enumerate(pairs) if index % FOLDS != fold]
        regression = Regression.fit(names, *zip(*others, strict=True))
        errors += [100 * regression(evidence) - chrf for evidence, chrf in pairs[fold::FOLDS]]
    return bool(np.mean(np.square(errors)) < np.var([chrf for _, chrf in pairs]))


def least_confidence(sentences: Sequence[Evidence], fit: ConfidenceFit | None) -> float:
    """Return the confidence in the least sure of a text's sentences, or 1 if all of it is copied.

    Without a fit, that in a sentence is the geometric mean of the probabilities of its tokens.
    """
    confidences = (fit(each) if fit else math.exp(each[MEAN_LOG_P]) for each in sentences)
    return min(confidences, default=1.0)
