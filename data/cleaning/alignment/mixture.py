"""Telling real pairs from corrupted ones, when an unknown share of the real ones is no better.

Misaligned pairs spread over the scores as corrupted ones do. So the number of real pairs among
the lowest scores gives their share, and the share gives the score below which a pair is noise.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from .words import Floats

LEAST_SEPARATION = 0.97  # the area under the ROC curve, of sound pairs against corrupted ones
MOST_NOISE = 0.8  # beyond which too few sound pairs are left to learn from
ODDS_TO_DROP = 5.0  # how much likelier noise than sound a dropped pair is, at least
RIDGE = 0.3


class Mixture(NamedTuple):
    """A logistic regression of real on corrupted pairs, and where it puts each real one."""

    weights: Floats  # of the features; their sum is a log-likelihood ratio of sound to noise
    ranks: Floats  # for each real pair, the share of corrupted ones that score less

    @classmethod
    def fit(cls, real: Floats, corrupted: Floats) -> Self:
        """Fit rows of features. The first round takes all real pairs for sound."""
        weights = np.zeros(real.shape[1])
        noise = 0.0
        for _ in range(3):
            weights = regress(real, corrupted, noise, weights)
            ranks = _ranks(weighted(real, weights), weighted(corrupted, weights))
            noise = min(share_of_noise(ranks), MOST_NOISE)
        return cls(weights, ranks)

    @property
    def noise(self) -> float:
        """The estimated share of the real pairs that are no better than corrupted ones."""
        return share_of_noise(self.ranks)

    @property
    def tells_apart(self) -> bool:
        """Whether the sound pairs stand clear of the corrupted ones."""
        noise = self.noise
        if noise > MOST_NOISE:
            return False
        # The mean rank is the area under the ROC curve, and that of the noise is a half.
        separation = (self.ranks.mean() - noise / 2) / (1 - noise)
        standard_error = np.sqrt(noise / len(self.ranks) / 3) / (1 - noise)
        return bool(separation + standard_error >= LEAST_SEPARATION)


def share_of_noise(ranks: Floats) -> float:
    """Estimate the share of noise among real pairs with these ranks among corrupted ones.

    Half of the noise scores below the median corrupted pair, and next to no sound pair does.
    """
    return min(2 * float(np.mean(ranks < 0.5)) + float(np.mean(ranks == 0.5)), 1.0)


def threshold_for(noise: float, neutral: float) -> float:
    """Return the score below which a pair is dropped from a source with this share of noise.

    It lies below the `neutral` score, of a pair about which nothing is known.
    """
    if not noise:
        return -math.inf
    return min(math.log(noise / (1 - noise)), neutral) - math.log(ODDS_TO_DROP)


def weighted(features: Floats, weights: Floats) -> Floats:
    """Return each row's weighted sum, whose bits, unlike a product's, depend on no other row."""
    return np.asarray((features * weights).sum(axis=1))


def regress(real: Floats, corrupted: Floats, share: float, weights: Floats) -> Floats:
    """Improve weights that tell real rows from corrupted ones, if `share` of the real are noise.

    This is logistic regression by Fisher scoring. The result is rounded, so that machines whose
    sums differ in the last bit drop the same pairs.
    """
    features = np.concatenate([real, corrupted])
    is_real = np.arange(len(features)) < len(real)
    row_weights = np.where(is_real, 1, len(real) / len(corrupted))
    as_noise = np.log(share + 1e-9)
    for _ in range(30):
        as_sound = features @ weights + np.log1p(-share)
        predicted = _sigmoid(np.logaddexp(as_sound, as_noise))
        slopes = features.T * _sigmoid(as_sound - as_noise)
        gradient = slopes @ (row_weights * (predicted - is_real)) + RIDGE * weights
        curvature = (slopes * (row_weights * predicted * (1 - predicted))) @ slopes.T
        step = np.linalg.solve(curvature + RIDGE * np.eye(len(weights)), gradient)
        largest = np.abs(step).max()
        weights = weights - step / max(1, largest)
        if largest < 1e-4:
            break
    return weights.round(2)


def _sigmoid(logits: Floats) -> Floats:
    """Return the probabilities that have these log odds."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def _ranks(scores: Floats, others: Floats) -> Floats:
    """Return for each score the share of the others that are less, with half of the equal ones."""
    others = np.sort(others)
    up_to = np.searchsorted(others, scores, side="right")
    return (np.searchsorted(others, scores) + up_to) / (2 * len(others))
