"""Deciding which pairs of a source are misaligned, from samples of it and of its fellow sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from .lexicon import Lexicon
from .mixture import MOST_NOISE, Mixture, share_of_noise, threshold_for, weighted
from .numbers import with_other_numbers
from .scorer import NEUTRAL, Calibration, Scorer
from .slips import LengthScore, SlipSearch
from .words import BagPairs, Floats, Integers, Mask, lengths_of

FEWEST_TO_LEARN_FROM = 1000  # pairs, for a lexicon by which single pairs are dropped
FEWEST_TO_CALIBRATE = 50  # pairs
FEWEST_FOR_OWN_SCORER = 300  # pairs; smaller sources share one
MOST_TO_CALIBRATE = 10_000  # pairs
PRIOR_PAIRS = 20  # how far a small source's share of noise leans on that of its fellows
LEAST_NEIGHBOUR_NOISE = 0.02  # In clean text, a few pairs look no better than their neighbours.


class Doubt(StrEnum):
    """The reasons why no single pair of a source is dropped."""

    TOO_FEW = "there is too little text to tell real pairs from shuffled ones"
    ALIKE = "its pairs cannot be told from shuffled ones"


class Sample(NamedTuple):
    """Some pairs of a source, and some of its sources beside the next line's target."""

    pairs: BagPairs
    neighbours: BagPairs

    @classmethod
    def of(cls, sources: Sequence[str], targets: Sequence[str]) -> Self:
        """Take all of some pairs that follow each other in a file."""
        pairs = BagPairs.of(sources, targets)
        rows = np.flatnonzero(pairs.targets.digests()[1:] != pairs.targets.digests()[:-1])
        return cls(pairs, pairs.take(rows, rows + 1))

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> Self:
        """Return one sample of a source from those of its shards."""
        pairs = BagPairs.joined([part.pairs for part in parts])
        return cls(pairs, BagPairs.joined([part.neighbours for part in parts]))


class Verdict(NamedTuple):
    """The misaligned ones among pairs that follow each other in a file."""

    is_misaligned: Mask  # the slips too
    slips: list[range]  # of rows


class NeighbourTest(NamedTuple):
    """A second test, for a source in which many pairs have a neighbouring line's target.

    Such a target is on the same subject, so it scores far better than a shuffled one.
    """

    weights: Floats  # of the scorer's features
    noise: float  # the share of such pairs, among those that pass the first test

    def fails(self, features: Floats) -> Mask:
        """Return a mask of the pairs, given by their features, that fail the test."""
        neutral = float(weighted(NEUTRAL, self.weights)[0])
        return weighted(features, self.weights) < threshold_for(self.noise, neutral)


@dataclass(frozen=True)
class Judge:
    """A function that finds the misaligned pairs of one source."""

    scorer: Scorer | None = None  # Without one, lengths alone show slips.
    noise: float = 0.0  # the estimated share of pairs that are no better than shuffled ones
    doubt: Doubt | None = Doubt.TOO_FEW
    neighbour_test: NeighbourTest | None = None

    def __call__(self, sources: Sequence[str], targets: Sequence[str]) -> Verdict:
        """Judge pairs that follow each other in the source's file."""
        is_misaligned = np.zeros(len(sources), bool)
        if not sources:
            return Verdict(is_misaligned, [])
        by_length = LengthScore.of(lengths_of(sources), lengths_of(targets))
        if self.scorer:
            pairs = BagPairs.of(sources, targets)
            features = self.scorer.features(pairs)
            is_misaligned = self.fails(features)
            if not self.doubt:
                lexicon = self.scorer.lexicon
                is_misaligned |= with_other_numbers(
                    sources, targets, pairs, ~is_misaligned, lexicon
                )
            score = partial(_score_rows, self.scorer, pairs)
            search = SlipSearch(by_length, score, self.scorer.weigh(features), self.noise)
        else:
            rows = np.arange(len(sources))
            search = SlipSearch(by_length, by_length, by_length(rows, rows), self.noise)

        slips = [slip for slip in search.slips() if not _is_dialogue(sources, targets, slip)]
        for slip in slips:
            is_misaligned[slip.start : slip.stop] = True
        return Verdict(is_misaligned, slips)

    def fails(self, features: Floats) -> Mask:
        """Return a mask of the pairs, given by their features, that are dropped one by one."""
        if self.scorer is None or self.doubt:
            return np.zeros(len(features), bool)
        neutral = float(self.scorer.weigh(NEUTRAL)[0])
        fails = self.scorer.weigh(features) < threshold_for(self.noise, neutral)
        return fails | self.neighbour_test.fails(features) if self.neighbour_test else fails

    @property
    def misaligned_share(self) -> float:
        """The estimated share of the source's pairs that are misaligned in either way."""
        neighbours = self.neighbour_test.noise if self.neighbour_test else 0
        return self.noise + (1 - self.noise) * neighbours


def _score_rows(scorer: Scorer, pairs: BagPairs, rows: Integers, target_rows: Integers) -> Floats:
    """Return the scores of the sources in some rows, beside the targets in others."""
    return scorer(pairs.take(rows, target_rows))


def _is_dialogue(sources: Sequence[str], targets: Sequence[str], rows: range) -> bool:
    """Return whether many targets in these rows are sources too, as the turns of a dialogue are."""
    turns = {sources[row] for row in rows}
    return sum(targets[row] in turns for row in rows) > len(rows) / 4


def learn_lexicon(samples: Sequence[Sample]) -> Lexicon | None:
    """Return a lexicon of samples in one direction, or None if they are too few to be of use."""
    pairs = BagPairs.joined([sample.pairs for sample in samples])
    return Lexicon.learn(pairs) if len(pairs) >= FEWEST_TO_CALIBRATE else None


def learn_judges(samples: Sequence[Sample], lexicon: Lexicon | None) -> list[Judge]:
    """Return a judge for each of several sources in one direction, from a sample of each."""
    judges = [Judge()] * len(samples)
    if lexicon is None:
        return judges
    samples = [Sample(*map(_at_random, sample)) for sample in samples]
    sizes = [len(sample.pairs) for sample in samples]
    small = [number for number, size in enumerate(sizes) if 0 < size < FEWEST_FOR_OWN_SCORER]
    large = [[number] for number, size in enumerate(sizes) if size >= FEWEST_FOR_OWN_SCORER]
    for group in (small, *large):
        group_samples = [samples[number] for number in group]
        for number, judge in zip(group, _calibrate(lexicon, group_samples), strict=True):
            judges[number] = judge
    return judges


def _at_random(pairs: BagPairs) -> BagPairs:
    """Return as many distinct pairs as a calibration takes, chosen by their digests."""
    distinct = pairs.distinct()
    return distinct.take(np.arange(min(len(distinct), MOST_TO_CALIBRATE)))


def _calibrate(lexicon: Lexicon, samples: list[Sample]) -> list[Judge]:
    """Return judges that share a scorer, and that each know their own source's share of noise."""
    sizes = [len(sample.pairs) for sample in samples]
    if sum(sizes) < FEWEST_TO_CALIBRATE:
        return [Judge()] * len(samples)
    scorer, features, mixture = Calibration.of(lexicon, Sample.joined(samples).pairs)
    has_enough = len(lexicon.learnt_from) >= FEWEST_TO_LEARN_FROM
    if not mixture.tells_apart:
        is_large = has_enough and sum(sizes) >= FEWEST_TO_LEARN_FROM
        return [Judge(doubt=Doubt.ALIKE if is_large else Doubt.TOO_FEW)] * len(samples)

    judges = []
    prior = PRIOR_PAIRS * mixture.noise
    for ranks in np.split(mixture.ranks, np.cumsum(sizes)[:-1]):
        noise = (share_of_noise(ranks) * len(ranks) + prior) / (len(ranks) + PRIOR_PAIRS)
        judges.append(Judge(scorer, min(noise, MOST_NOISE), None if has_enough else Doubt.TOO_FEW))
    if has_enough and len(samples) == 1:
        return [_with_neighbour_test(judges[0], features, scorer.features(samples[0].neighbours))]
    return judges


def _with_neighbour_test(judge: Judge, real: Floats, neighbours: Floats) -> Judge:
    """Give a judge a second test, if many of the pairs that it passes look like neighbours."""
    real = real[~judge.fails(real)]
    neighbours = neighbours[~judge.fails(neighbours)]
    if min(len(real), len(neighbours)) < FEWEST_FOR_OWN_SCORER:
        return judge
    mixture = Mixture.fit(real, neighbours)
    if mixture.noise < LEAST_NEIGHBOUR_NOISE or not mixture.tells_apart:
        return judge
    return replace(judge, neighbour_test=NeighbourTest(mixture.weights, mixture.noise))
