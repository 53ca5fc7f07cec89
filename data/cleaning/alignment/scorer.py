"""A score of how well a pair is aligned, which is fitted to one source of text.

Two logistic regressions weigh the lexicon's evidence and the lengths. One tells real pairs from
shuffled ones, and the other from near misses. A pair scores well only if it passes both.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .corruption import near_misses, shuffled
from .lexicon import Lexicon
from .words import BagPairs, Floats, Integers

NEAR_MISS_ODDS = 0.05  # how common a near miss is taken to be, beside a wholly wrong pair
LENGTH_SLACK = 5  # characters, so that very short texts may differ
FEWEST_KNOWN = 2  # words, which are added to those of every pair
RIDGE = 0.3


@dataclass(frozen=True)
class Scorer:
    """A function that gives the log of how much likelier a pair is as a sound one than as noise."""

    lexicon: Lexicon
    usual_ratio: float  # the log of a source's length over its target's
    against_shuffled: Floats  # the weights of the features
    against_near_misses: Floats

    def __call__(self, pairs: BagPairs) -> Floats:
        return self.weigh(_features(pairs, self.lexicon, self.usual_ratio))

    def weigh(self, features: Floats) -> Floats:
        """Return the score of each row of features."""
        wholly_wrong = -_weighted(features, self.against_shuffled)
        partly_wrong = np.log(NEAR_MISS_ODDS) - _weighted(features, self.against_near_misses)
        return np.asarray(-np.logaddexp(wholly_wrong, partly_wrong))

    @property
    def neutral(self) -> float:
        """The score of a pair of matching lengths of which no word is known."""
        return float(self.weigh(np.array([[0, 0, 0, 0, 0, np.sqrt(FEWEST_KNOWN), 1]]))[0])


class Calibration(NamedTuple):
    """A scorer that is fitted to a sample of pairs, and where it puts each among shuffled ones."""

    scorer: Scorer
    ranks: Floats  # for each pair of the sample, the share of shuffled pairs that score less

    @classmethod
    def of(cls, lexicon: Lexicon, pairs: BagPairs) -> Self:
        """Fit a scorer to at least two distinct pairs, of which some may be misaligned."""
        ratios = log_lengths(pairs.sources.lengths) - log_lengths(pairs.targets.lengths)
        usual_ratio = float(np.median(ratios))
        real = _features(pairs, lexicon, usual_ratio)
        wrong = _features(shuffled(pairs), lexicon, usual_ratio)

        # The first fit takes all real pairs for sound, and so shows roughly how many are not.
        untrained = np.zeros(real.shape[1])
        weights = untrained
        share = 0.0
        for _ in range(3):
            weights = _fit(real, wrong, share, weights)
            ranks = _ranks(_weighted(real, weights), _weighted(wrong, weights))
            share = min(share_of_noise(ranks), 0.9)

        sound = np.flatnonzero(ranks >= np.quantile(ranks, share))
        nearly_right = _features(near_misses(pairs.take(sound)), lexicon, usual_ratio)
        scorer = Scorer(
            lexicon, usual_ratio, weights, _fit(real[sound], nearly_right, 0, untrained)
        )
        return cls(scorer, ranks)


def share_of_noise(ranks: Floats) -> float:
    """Estimate the share of misaligned pairs among those with these ranks among shuffled pairs.

    Half of all misaligned pairs score below the median shuffled pair, and next to no sound one.
    """
    return min(2 * float(np.mean(ranks < 0.5)) + float(np.mean(ranks == 0.5)), 1.0)


def log_lengths(lengths: Integers) -> Floats:
    """Return lengths on the scale on which those of a text and its translation differ evenly."""
    return np.log(lengths + LENGTH_SLACK)


def _ranks(scores: Floats, others: Floats) -> Floats:
    """Return for each score the share of the others that are less, with half of the equal ones."""
    others = np.sort(others)
    up_to = np.searchsorted(others, scores, side="right")
    return (np.searchsorted(others, scores) + up_to) / (2 * len(others))


def _features(pairs: BagPairs, lexicon: Lexicon, usual_ratio: float) -> Floats:
    """Return a row of numbers for each pair. A rare word on one side has no effect on them."""
    evidence = lexicon.evidence(pairs)
    size = np.sqrt(evidence.known + FEWEST_KNOWN)  # Words are not independent, so sums are damped.
    source_lengths = log_lengths(pairs.sources.lengths)
    target_lengths = log_lengths(pairs.targets.lengths)
    precision = np.exp(
        (source_lengths + target_lengths) / 8
    )  # The ratio varies less in long pairs.
    deviation = (source_lengths - target_lengths - usual_ratio) * precision
    columns = [
        evidence.translated / size,
        evidence.untranslated / size,
        evidence.copied / size,
        np.sqrt(evidence.lone_numbers),
        np.log1p(deviation**2),
        size,
        np.ones(len(pairs)),
    ]
    return np.stack(columns, axis=1)


def _weighted(features: Floats, weights: Floats) -> Floats:
    """Return each row's weighted sum, whose bits, unlike a product's, depend on no other row."""
    return np.asarray((features * weights).sum(axis=1))


def _sigmoid(logits: Floats) -> Floats:
    """Return the probabilities that have these log odds."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def _fit(real: Floats, corrupted: Floats, share: float, weights: Floats) -> Floats:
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
