"""A bilingual lexicon that is learnt from pairs, and the evidence that it finds in a pair.

Two words are linked if they share far more pairs than chance explains. All that is known of a link
comes from counts, so a pair that was learnt from is scored with itself subtracted from them. No
pair vouches for its own words, and no text has to be set aside.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .words import HASHES, NUMBER_BIT, BagPairs, Bags, Floats, Integers, Mask, ranges

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_WORDS = 50_000  # of each language
MOST_COOCCURRENCES = 100_000_000  # of a source word and a target word, in all pairs learnt from
LINKS_OF_A_WORD = 4
LEAST_SURPRISE = 5.0  # of a link's count, as a log-likelihood ratio against chance
WEAKEST_LINK = 0.4  # as a share of the strength of a word's best link
LINK_SMOOTHING = 0.3  # pairs
ABSENCE_SMOOTHING = 5.0  # pairs
WORDS_AT_ONCE = 100
THREADS = 2  # for the links, which all of `clean` waits for
PAIRS_AT_ONCE = 500


class Evidence(NamedTuple):
    """What speaks for and against each of several pairs, summed over the words of one side."""

    translated: Floats  # the weight of the links to the other side
    untranslated: Floats  # the weight of known words that have no translation on the other side
    known: Floats  # the number of words of those two kinds
    copied: Floats  # the number of other words that stand on both sides, such as names
    lone_numbers: Floats  # the number of numbers that the other side lacks


class _Links(NamedTuple):
    """Links between a source word and a target word, with the counts that each rests on."""

    sources: Integers
    targets: Integers
    counts: Floats  # of the pairs that hold both words
    source_counts: Floats  # of the pairs that hold the source word
    target_counts: Floats

    def take(self, chosen: Mask) -> "_Links":
        """Return the chosen links."""
        return _Links._make(column[chosen] for column in self)

    def without_one_pair(self) -> "_Links":
        """Return the links as they would be without one of the pairs that hold each."""
        counts = (self.counts - 1, self.source_counts - 1, self.target_counts - 1)
        return _Links(self.sources, self.targets, *counts)

    def expected(self, chance: float) -> Floats:
        """Return the number of pairs in which the two words of each link would meet by chance."""
        return chance * self.source_counts * self.target_counts

    def weights(self, chance: float) -> Floats:
        """Return each link's pointwise mutual information, or 0 if chance may explain its count."""
        expected = self.expected(chance)
        surprise = self.counts * np.log(self.counts / expected) - (self.counts - expected)
        is_sure = (self.counts > 1) & (self.counts > expected) & (surprise >= LEAST_SURPRISE)
        information = np.log((self.counts + LINK_SMOOTHING) / (expected + LINK_SMOOTHING))
        return np.where(is_sure, information, 0)

    def strengths(self, chance: float) -> Floats:
        """Return how closely the two words of each link go together, as a number below 1."""
        excess = self.counts - self.expected(chance) - 1
        return np.asarray(excess / np.sqrt(self.source_counts * self.target_counts))


@dataclass(frozen=True)
class _Vocabulary:
    """The commonest words of one language, numbered from 1. Number 0 stands for every other."""

    hashes: Integers
    counts: Floats  # of the texts that hold each word, by its number

    @classmethod
    def of(cls, bags: Bags) -> Self:
        """Collect the words that stand in more than one text."""
        hashes, counts = np.unique(bags.hashes, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:MOST_WORDS]
        commonest = commonest[counts[commonest] > 1]
        return cls(hashes[commonest].astype(np.int64), np.concatenate([[0.0], counts[commonest]]))

    def __len__(self) -> int:
        return len(self.counts)

    def numbers_by_hash(self) -> NDArray[np.uint16]:
        """Return a table that gives the number of the word with each hash."""
        numbers = np.zeros(HASHES, np.uint16)
        numbers[self.hashes] = np.arange(1, len(self))
        return numbers

    def matrix(self, bags: Bags) -> "csr_array":
        """Return a matrix with a row for each text, and a 1 in the column of each known word."""
        from scipy.sparse import csr_array

        words = self.numbers_by_hash().take(bags.hashes).astype(np.int32)
        present = (words > 0).astype(np.float32)
        starts = bags.starts.astype(np.int32)
        matrix = csr_array((present, words, starts), shape=(len(bags), len(self)))
        matrix.eliminate_zeros()
        return matrix


@dataclass(frozen=True)
class Lexicon:
    """Weighted links between the words of two languages."""

    source_words: _Vocabulary
    target_words: _Vocabulary
    first_links: Integers  # of each source word, and then the number of links
    link_targets: Integers
    # Each table of weights has a row for new pairs, and a row for those that were learnt from.
    link_weights: NDArray[np.float32]
    source_weights: Floats  # how much it says that a word has no translation in a pair
    target_weights: Floats
    learnt_from: NDArray[np.uint64]  # the digests of those pairs, in rising order

    @classmethod
    def learn(cls, pairs: BagPairs) -> Self:
        """Learn from pairs, of which some may be misaligned. Order and repeats do not matter."""
        pairs = pairs.distinct()
        cooccurrences = np.cumsum(pairs.sources.sizes * pairs.targets.sizes)
        pairs = pairs.take(np.flatnonzero(cooccurrences <= MOST_COOCCURRENCES))
        source_words = _Vocabulary.of(pairs.sources)
        target_words = _Vocabulary.of(pairs.targets)

        # Two words meet more often than their counts suggest, as both are likelier in long pairs.
        sizes = (pairs.sources.sizes, pairs.targets.sizes)
        meetings = int(sizes[0] @ sizes[1])
        chance = max(1, meetings) / max(1, int(sizes[0].sum()) * int(sizes[1].sum()))
        links = _find_links(pairs, source_words, target_words, chance)

        source_bars = _bars(links.sources, links.strengths(chance), len(source_words))
        target_bars = _bars(links.targets, links.strengths(chance), len(target_words))
        bars = np.minimum(source_bars[links.sources], target_bars[links.targets])
        is_strong = links.strengths(chance) > bars
        links = links.take(is_strong)
        others = links.without_one_pair()
        stays_strong = others.strengths(chance) > bars[is_strong]
        weights = [links.weights(chance), np.where(stays_strong, others.weights(chance), 0)]

        # A counted pair that lacks a link is taken out of its word's count alone. For any other,
        # a pair that has the link is taken out, as the words of a shuffled pair come from one.
        sure = [others.take(weights[1] > 0), links.take(weights[1] > 0)]
        return cls(
            source_words,
            target_words,
            np.searchsorted(links.sources, np.arange(len(source_words) + 1)),
            links.targets,
            np.array(weights, np.float32),
            np.array([_weigh_absence(row.sources, row, chance, source_words) for row in sure]),
            np.array([_weigh_absence(row.targets, row, chance, target_words) for row in sure]),
            pairs.digests(),
        )

    def evidence(self, pairs: BagPairs) -> tuple[Evidence, Evidence]:
        """Return what speaks for and against each pair, in its source and in its target."""
        source_numbers = self.source_words.numbers_by_hash()
        target_numbers = self.target_words.numbers_by_hash()
        places = np.zeros(min(len(pairs), PAIRS_AT_ONCE) * len(self.target_words), np.int32)
        sums = np.zeros((2, len(Evidence._fields), len(pairs)))
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            rows = np.arange(start, min(start + PAIRS_AT_ONCE, len(pairs)))
            batch = pairs.take(rows)
            is_counted = self._was_learnt_from(batch)
            sources = _Side.of(batch.sources, source_numbers, is_counted)
            targets = _Side.of(batch.targets, target_numbers, is_counted)
            self._link(sources, targets, is_counted, places)
            _mark_copies(sources, targets)
            sums[0][:, rows] = sources.evidence(self.source_weights)
            sums[1][:, rows] = targets.evidence(self.target_weights)
        return Evidence(*sums[0]), Evidence(*sums[1])

    def _was_learnt_from(self, pairs: BagPairs) -> Mask:
        """Return a mask of the pairs that are in the lexicon's counts."""
        digests = pairs.digests()
        after = np.searchsorted(self.learnt_from, digests, side="right")
        return after > np.searchsorted(self.learnt_from, digests)

    def _link(
        self, sources: "_Side", targets: "_Side", is_counted: Mask, places: NDArray[np.int32]
    ) -> None:
        """Give each word the weight of its best link to the other side of its pair.

        `places` is a table of zeros to work in, with a cell for each pair and target word.
        """
        width = len(self.target_words)
        cells = targets.rows * width + targets.words
        places[cells] = np.arange(1, len(cells) + 1)
        first_links = self.first_links.take(sources.words)
        link_counts = self.first_links.take(sources.words + 1) - first_links
        links = ranges(first_links, link_counts)
        source_places = np.repeat(np.arange(len(sources.words)), link_counts)
        rows = sources.rows.take(source_places)
        target_places = places.take(rows * width + self.link_targets.take(links))
        places[cells] = 0

        present = np.flatnonzero(target_places > 0)
        without_itself = is_counted[rows[present]] * len(self.link_targets)
        weights = self.link_weights.take(links[present] + without_itself)
        sources.add_links(source_places[present], weights)
        targets.add_links(target_places[present] - 1, weights)


@dataclass(frozen=True)
class _Side:
    """The words of one side of a batch of pairs, with what has been found for each."""

    bags: Bags
    rows: Integers
    words: Integers
    link_weights: NDArray[np.float32]
    is_counted_without_link: Mask  # whether its pair was learnt from, and holds none of its links
    is_copied: Mask

    @classmethod
    def of(cls, bags: Bags, numbers_by_hash: NDArray[np.uint16], is_counted: Mask) -> Self:
        """Look up the words of a batch of texts, of which some were learnt from."""
        words = numbers_by_hash.take(bags.hashes).astype(np.int64)
        no_links = np.zeros(len(words), np.float32)
        rows = bags.rows()
        return cls(bags, rows, words, no_links, is_counted[rows], np.zeros(len(words), bool))

    def add_links(self, places: NDArray[np.integer], weights: NDArray[np.float32]) -> None:
        """Take note that the words in these places have links of these weights in their pairs."""
        np.maximum.at(self.link_weights, places, weights)
        self.is_counted_without_link[places] = False

    def evidence(self, word_weights: Floats) -> Evidence:
        """Sum what was found over the words of each text."""
        is_linked = self.link_weights > 0
        is_alone = ~(is_linked | self.is_copied)
        weights = word_weights[self.is_counted_without_link.astype(np.intp), self.words]
        by_word = (
            self.link_weights,
            weights * is_alone,
            is_linked | (is_alone & (weights > 0)),
            self.is_copied & ~is_linked,
            is_alone & (self.bags.hashes >= NUMBER_BIT),
        )
        sums = (np.bincount(self.rows, values, len(self.bags)) for values in by_word)
        return Evidence._make(sums)


def _mark_copies(sources: _Side, targets: _Side) -> None:
    """Mark the words that stand on both sides of their pair."""
    keys = np.concatenate([sources.bags.keys(), targets.bags.keys()])
    order = np.argsort(keys, kind="stable")  # This merges the two sides, which are sorted already.
    copies = np.flatnonzero(np.diff(keys.take(order)) == 0)
    sources.is_copied[order[copies]] = True
    targets.is_copied[order[copies + 1] - len(sources.words)] = True


def _find_links(
    pairs: BagPairs, source_words: _Vocabulary, target_words: _Vocabulary, chance: float
) -> _Links:
    """Return all links that chance cannot explain, in the order of their source words."""
    by_source_word = source_words.matrix(pairs.sources).T.tocsr()
    by_pair = target_words.matrix(pairs.targets)

    def links_from(start: int) -> _Links:
        shared = by_source_word[start : start + WORDS_AT_ONCE] @ by_pair
        repeated = np.flatnonzero(shared.data > 1)
        sources = np.searchsorted(shared.indptr, repeated, side="right") - 1 + start
        targets = shared.indices[repeated].astype(np.int64)
        counts = shared.data[repeated].astype(np.float64)
        word_counts = (source_words.counts[sources], target_words.counts[targets])
        links = _Links(sources, targets, counts, *word_counts)
        return links.take(links.weights(chance) > 0)

    with ThreadPoolExecutor(THREADS) as pool:
        batches = list(pool.map(links_from, range(0, len(source_words), WORDS_AT_ONCE)))
    return _Links._make(map(np.concatenate, zip(*batches, strict=True)))


def _bars(words: Integers, strengths: Floats, vocabulary_size: int) -> Floats:
    """Return for each word the strength that only its few strongest links exceed."""
    order = np.argsort(words - strengths / 2, kind="stable")  # by word, and then strongest first
    words = words[order]
    strengths = strengths[order]
    ranks = np.arange(len(words)) - np.searchsorted(words, words)
    bars = np.zeros(vocabulary_size)
    bars[words[ranks == 0]] = WEAKEST_LINK * strengths[ranks == 0]
    runners_up = ranks == LINKS_OF_A_WORD
    np.maximum.at(bars, words[runners_up], strengths[runners_up])
    return bars


def _weigh_absence(
    words: Integers, links: _Links, chance: float, vocabulary: _Vocabulary
) -> Floats:
    """Return for each word how much it says against a pair that its translation is absent.

    That is the log of how much more often its surest link is absent by chance than in real pairs.
    The counts are smoothed, so that the weight of a rare word is next to nothing.
    """
    other_pairs = vocabulary.counts[words] - 1
    absent_by_chance = other_pairs - links.expected(chance) + ABSENCE_SMOOTHING
    absent = (other_pairs - links.counts).clip(0) + ABSENCE_SMOOTHING
    weights = np.zeros(len(vocabulary))
    np.maximum.at(weights, words, np.log(absent_by_chance / absent))
    return weights
