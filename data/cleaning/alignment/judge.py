"""Deciding which pairs of a source are misaligned, from samples of it and of its fellow sources."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from .lexicon import Lexicon
from .scorer import Calibration, Scorer, share_of_noise
from .slips import LengthScore, Score, SlipSearch
from .words import BagPairs, Floats, Integers, Mask, lengths_of

FEWEST_TO_LEARN_FROM = 1000  # pairs, for a lexicon by which single pairs are dropped
FEWEST_TO_CALIBRATE = 50  # pairs
FEWEST_FOR_OWN_SCORER = 300  # pairs; smaller sources share one
MOST_TO_CALIBRATE = 10_000  # pairs
LEAST_SEPARATION = 0.97  # the area under the ROC curve, of sound pairs against shuffled ones
MOST_NOISE = 0.8  # beyond which too few sound pairs are left to learn from
ODDS_TO_DROP = 2.0  # how much likelier noise than sound a dropped pair is, at least
PRIOR_PAIRS = 20  # how far a small source's share of noise leans on that of its fellows


class Doubt(StrEnum):
    """The reasons why no single pair of a source is dropped."""

    TOO_FEW = "there is too little text to tell real pairs from shuffled ones"
    ALIKE = "its pairs cannot be told from shuffled ones"


class Verdict(NamedTuple):
    """Which of a run of consecutive pairs are misaligned."""

    is_misaligned: Mask  # the slips too
    slips: list[range]  # of rows


@dataclass(frozen=True)
class Judge:
    """What finds the misaligned pairs of one source."""

    scorer: Scorer | None = None  # Without one, lengths alone show slips.
    noise: float = 0.0  # the estimated share of misaligned pairs
    doubt: Doubt | None = Doubt.TOO_FEW

    def __call__(self, sources: Sequence[str], targets: Sequence[str]) -> Verdict:
        """Judge pairs that follow each other in the source's file."""
        if not sources:
            return Verdict(np.zeros(0, bool), [])
        by_length = LengthScore.of(lengths_of(sources), lengths_of(targets))
        score: Score = by_length
        if self.scorer:
            score = partial(_score_rows, self.scorer, BagPairs.of(sources, targets))
        rows = np.arange(len(sources))
        scores = score(rows, rows)

        is_misaligned = scores < self.threshold
        slips = SlipSearch(by_length, score, scores, self.noise).slips()
        slips = [slip for slip in slips if not _is_dialogue(sources, targets, slip)]
        for slip in slips:
            is_misaligned[slip.start : slip.stop] = True
        return Verdict(is_misaligned, slips)

    @property
    def threshold(self) -> float:
        """The score below which a pair is likelier noise than sound, on evidence of its own."""
        if self.scorer is None or self.doubt or not self.noise:
            return -math.inf
        log_odds_of_noise = math.log(self.noise / (1 - self.noise))
        return min(log_odds_of_noise, self.scorer.neutral) - math.log(ODDS_TO_DROP)


def _score_rows(scorer: Scorer, pairs: BagPairs, rows: Integers, target_rows: Integers) -> Floats:
    """Return the scores of the sources in some rows, beside the targets in others."""
    return scorer(pairs.take(rows, target_rows))


def _is_dialogue(sources: Sequence[str], targets: Sequence[str], rows: range) -> bool:
    """Return whether many targets in these rows are sources too, as the turns of a dialogue are."""
    turns = {sources[row] for row in rows}
    return sum(targets[row] in turns for row in rows) > len(rows) / 4


def learn_lexicon(samples: Sequence[BagPairs]) -> Lexicon | None:
    """Return a lexicon of samples in one direction, or None if they are too few to be of use."""
    if sum(map(len, samples)) < FEWEST_TO_CALIBRATE:
        return None
    return Lexicon.learn(BagPairs.joined(samples))


def learn_judges(samples: Sequence[BagPairs], lexicon: Lexicon | None) -> list[Judge]:
    """Return a judge for each of several sources in one direction, from a sample of each."""
    samples = [sample.distinct() for sample in samples]
    judges = [Judge()] * len(samples)
    if lexicon is None:
        return judges

    numbers = [number for number, sample in enumerate(samples) if len(sample)]
    small = [number for number in numbers if len(samples[number]) < FEWEST_FOR_OWN_SCORER]
    large = [[number] for number in numbers if len(samples[number]) >= FEWEST_FOR_OWN_SCORER]
    for group in (small, *large):
        group_samples = [samples[number] for number in group]
        for number, judge in zip(group, _calibrate(lexicon, group_samples), strict=True):
            judges[number] = judge
    return judges


def _calibrate(lexicon: Lexicon, samples: list[BagPairs]) -> list[Judge]:
    """Return judges that share a scorer, and that each know their own source's share of noise."""
    if sum(map(len, samples)) < FEWEST_TO_CALIBRATE:
        return [Judge()] * len(samples)
    # A sample is in the order of its digests, so its first pairs are as good as random ones.
    samples = [sample.take(np.arange(len(sample))[:MOST_TO_CALIBRATE]) for sample in samples]
    scorer, ranks = Calibration.of(lexicon, BagPairs.joined(samples))
    has_enough = len(lexicon.learnt_from) >= FEWEST_TO_LEARN_FROM
    if not _tells_apart(ranks):
        doubt = Doubt.ALIKE if has_enough and len(ranks) >= FEWEST_TO_LEARN_FROM else Doubt.TOO_FEW
        return [Judge(doubt=doubt)] * len(samples)

    judges = []
    prior = PRIOR_PAIRS * share_of_noise(ranks)
    for own_ranks in np.split(ranks, np.cumsum([len(sample) for sample in samples])[:-1]):
        misaligned = share_of_noise(own_ranks) * len(own_ranks)
        noise = min((misaligned + prior) / (len(own_ranks) + PRIOR_PAIRS), MOST_NOISE)
        judges.append(Judge(scorer, noise, None if has_enough else Doubt.TOO_FEW))
    return judges


def _tells_apart(ranks: Floats) -> bool:
    """Return whether the sound pairs among those with these ranks stand clear of shuffled ones."""
    noise = share_of_noise(ranks)
    if noise > MOST_NOISE:
        return False
    # The mean rank is the area under the ROC curve, and that of the misaligned pairs is a half.
    separation = (ranks.mean() - noise / 2) / (1 - noise)
    standard_error = np.sqrt(noise / len(ranks) / 3) / (1 - noise)
    return bool(separation + standard_error >= LEAST_SEPARATION)
