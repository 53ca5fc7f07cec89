"""A score of how well a pair is aligned, which is fitted to one source of text.

Two logistic regressions weigh the lexicon's evidence and the lengths. One tells real pairs from
shuffled ones, and the other from near misses. A pair scores well only if it passes both.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .corruption import near_misses, shuffled
from .lexicon import Evidence, Lexicon
from .mixture import MOST_NOISE, Mixture, regress, weighted
from .words import BagPairs, Floats, Integers

NEAR_MISS_ODDS = 0.05  # how common a near miss is taken to be, beside a wholly wrong pair
LENGTH_SLACK = 5  # characters, so that very short texts may differ
FEWEST_KNOWN = 2  # words, which are added to those of every pair
# The features of a pair of matching lengths, of which no word is known.
NEUTRAL = np.array([[0, 0, 0, 0, 0, np.sqrt(FEWEST_KNOWN), 1]])


@dataclass(frozen=True)
class Scorer:
    """A function that gives the log of how much likelier a pair is as a sound one than as noise."""

    lexicon: Lexicon
    usual_ratio: float  # the log of a source's length over its target's
    against_shuffled: Floats  # the weights of the features
    against_near_misses: Floats

    def __call__(self, pairs: BagPairs) -> Floats:
        return self.weigh(self.features(pairs))

    def features(self, pairs: BagPairs) -> Floats:
        """Return for each pair the row of numbers that its score is made from."""
        return _features(pairs, self.lexicon, self.usual_ratio)

    def weigh(self, features: Floats) -> Floats:
        """Return the score of each row of features."""
        wholly_wrong = -weighted(features, self.against_shuffled)
        partly_wrong = np.log(NEAR_MISS_ODDS) - weighted(features, self.against_near_misses)
        return np.asarray(-np.logaddexp(wholly_wrong, partly_wrong))


class Calibration(NamedTuple):
    """A scorer that is fitted to a sample of pairs, with what it found of that sample."""

    scorer: Scorer
    features: Floats  # of the sample
    mixture: Mixture  # of the sample and shuffled pairs

    @classmethod
    def of(cls, lexicon: Lexicon, pairs: BagPairs) -> Self:
        """Fit a scorer to at least two distinct pairs, of which some may be misaligned."""
        ratios = log_lengths(pairs.sources.lengths) - log_lengths(pairs.targets.lengths)
        usual_ratio = float(np.median(ratios))
        real = _features(pairs, lexicon, usual_ratio)
        mixture = Mixture.fit(real, _features(shuffled(pairs), lexicon, usual_ratio))

        lowest_sound_rank = np.quantile(mixture.ranks, min(mixture.noise, MOST_NOISE))
        sound = np.flatnonzero(mixture.ranks >= lowest_sound_rank)
        nearly_right = _features(near_misses(pairs.take(sound)), lexicon, usual_ratio)
        against_near_misses = regress(real[sound], nearly_right, 0, np.zeros(real.shape[1]))
        return cls(
            Scorer(lexicon, usual_ratio, mixture.weights, against_near_misses), real, mixture
        )


def log_lengths(lengths: Integers) -> Floats:
    """Return lengths on the scale on which those of a text and its translation differ evenly."""
    return np.log(lengths + LENGTH_SLACK)


def _features(pairs: BagPairs, lexicon: Lexicon, usual_ratio: float) -> Floats:
    """Return a row of numbers for each pair. A rare word on one side has no effect on them."""
    evidence = Evidence(*np.add(*lexicon.evidence(pairs)))
    size = np.sqrt(evidence.known + FEWEST_KNOWN)  # Words are not independent, so sums are damped.
    source_lengths = log_lengths(pairs.sources.lengths)
    target_lengths = log_lengths(pairs.targets.lengths)
    # The ratio of lengths varies less in long pairs.
    precision = np.exp((source_lengths + target_lengths) / 8)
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
