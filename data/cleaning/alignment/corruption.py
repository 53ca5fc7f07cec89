"""Pairs that are misaligned on purpose, which show what noise looks like in the text at hand.

The random numbers come from `RandomState`, whose sequence no release of NumPy changes.
"""

import math

import numpy as np

from .words import NUMBER_BIT, BagPairs, Bags

FEWEST_SHUFFLED = 3000  # A small sample is shuffled several times.
MOST_NEAR_MISSES = 4000  # of each kind
KEPT_SHARE = 0.6  # of a target's words, where the others are replaced


def shuffled(pairs: BagPairs) -> BagPairs:
    """Return the source of each of at least two pairs beside the target of another."""
    order = np.random.RandomState(0).permutation(len(pairs))
    rounds = min(math.ceil(FEWEST_SHUFFLED / len(pairs)), len(pairs) - 1)
    partners = [np.roll(order, shift + 1) for shift in range(rounds)]
    return pairs.take(np.tile(order, rounds), np.concatenate(partners))


def near_misses(pairs: BagPairs) -> BagPairs:
    """Return pairs that are partly right, as a crawler's are: with other words or numbers."""
    random = np.random.RandomState(0)
    pairs = pairs.take(random.permutation(len(pairs))[:MOST_NEAR_MISSES])
    return BagPairs.joined([_with_other_words(pairs, random), _with_other_numbers(pairs)])


def _with_other_words(pairs: BagPairs, random: np.random.RandomState) -> BagPairs:
    """Return the pairs with some of each target's words replaced by those of another target."""
    targets = pairs.targets
    others = targets.take(np.roll(np.arange(len(pairs)), 1))
    kept = targets.keys()[random.rand(len(targets.hashes)) < KEPT_SHARE]
    added = others.keys()[random.rand(len(others.hashes)) >= KEPT_SHARE]
    lengths = KEPT_SHARE * targets.lengths + (1 - KEPT_SHARE) * others.lengths
    mixed = Bags.from_keys(np.concatenate([kept, added]), lengths.astype(np.int64))
    return BagPairs(pairs.sources, mixed)


def _with_other_numbers(pairs: BagPairs) -> BagPairs:
    """Return the pairs whose target has numbers, with each of those changed."""
    targets = pairs.targets
    is_number = targets.hashes >= NUMBER_BIT
    changed = Bags.from_keys(targets.keys() ^ is_number, targets.lengths)
    return BagPairs(pairs.sources, changed).take(np.unique(targets.rows()[is_number]))
