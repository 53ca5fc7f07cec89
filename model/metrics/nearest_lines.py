"""Finding each held-out line's most similar training line, exactly as a brute-force search would.

The similarity of two lines is RapidFuzz's `fuzz.ratio` as a share: twice their longest common
subsequence (LCS) of characters, over the sum of their lengths.

An index of n-grams cannot serve, since lines that match by 70% need share no trigram. This index
rules a pair out by two upper bounds on its LCS, and measures only the pairs that are left:

- The LCS is no longer than the shorter line.
- With the alphabet split into groups, the LCS is no longer than the sum of those of the two lines'
  projections on each group. A projection is short and has a byte for a character in any script,
  so RapidFuzz compares many of them in one SIMD instruction.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cdist, cpdist

NEAR_COPY = 0.7  # the least similarity of a near copy
NO_MATCH = -1

BLOCK_LINES = 2048  # the training lines, of about one length, that are compared at once
BATCH_QUERIES = 256
SIMD_LENGTH = 64  # RapidFuzz's SIMD code takes lines of at most this length.
PROJECTION_LENGTH = 48  # is aimed at, since a line's projections are not equally long
MOST_GROUPS = 8  # With more, the bound rules out too little.

# A character's code is a byte below these two.
UNUSED = 254  # stands for a character that no query has, which can be in no LCS
SEPARATOR = 255

Numbers = NDArray[np.intp]


class Alphabet:
    """The queries' characters as one byte each, and their division into groups.

    Characters share a byte if there are too many, which can only raise a bound.
    """

    def __init__(self, queries: Sequence[str]) -> None:
        self.codes = np.full(0x110000, UNUSED, np.uint8)  # by code point
        self.frequencies: Counter[int] = Counter()  # by code
        for rank, (character, count) in enumerate(Counter("".join(queries)).most_common()):
            self.codes[ord(character)] = rank % UNUSED
            self.frequencies[rank % UNUSED] += count
        self.groups = {count: self._divide(count) for count in range(1, MOST_GROUPS + 1)}

    def _divide(self, count: int) -> list[set[int]]:
        """Divide the codes into so many groups, which are about equally frequent."""
        groups: list[set[int]] = [set() for _ in range(count)]
        totals = [0] * count
        for code, frequency in self.frequencies.most_common():
            rarest = totals.index(min(totals))
            groups[rarest].add(code)
            totals[rarest] += frequency
        return groups

    def encode(self, lines: Sequence[str]) -> bytes:
        """Return the codes of these lines' characters, with `SEPARATOR` between the lines."""
        code_points = np.frombuffer("".join(lines).encode("utf-32-le"), np.uint32)
        ends = np.cumsum([len(line) for line in lines])
        return np.insert(self.codes[code_points], ends[:-1], SEPARATOR).tobytes()

    def project(self, encoded: bytes, group_count: int) -> list[list[bytes]]:
        """Return, for each of so many groups, the encoded lines with only that group's codes."""
        projections = []
        for group in self.groups[group_count]:
            others = bytes(code for code in range(SEPARATOR) if code not in group)
            projections.append(encoded.translate(None, others).split(bytes([SEPARATOR])))
        return projections


class NearestLines:
    """A search for the most similar of `lines` to each query. Of equals, the first line wins.

    `numbers` holds each query's best line so far, or `NO_MATCH`, and `similarities` how well that
    matches. A line that has no character in common with a query is no match for it.
    """

    def __init__(self, queries: Sequence[str], lines: Sequence[str]) -> None:
        self.queries = np.array(queries, dtype=object)
        self.lines = np.array(lines, dtype=object)
        self.query_lengths = np.array([len(query) for query in queries])
        self.line_lengths = np.array([len(line) for line in lines])
        self.numbers = np.full(len(queries), NO_MATCH)
        self.similarities = np.zeros(len(queries))
        self.alphabet = Alphabet(queries)
        encoded = self.alphabet.encode(queries)
        self.query_projections = {
            count: self.alphabet.project(encoded, count) for count in self.alphabet.groups
        }

    def find_near_copies(self, among: Numbers) -> None:
        """Search the lines with these numbers for matches of at least `NEAR_COPY`."""
        needed = np.clip(np.ceil(self.query_lengths / PROJECTION_LENGTH), 1, MOST_GROUPS)
        group_counts = np.where(self.query_lengths <= SIMD_LENGTH, 1, needed)
        queries = {count: np.flatnonzero(group_counts == count) for count in self.alphabet.groups}
        self._search(queries, among, NEAR_COPY)

    def find_distant_matches(self, among: Numbers) -> None:
        """Search the lines with these numbers for any match of the queries without a near copy."""
        # At so low a similarity, only the bound of the undivided alphabet rules anything out.
        self._search({1: np.flatnonzero(self.similarities < NEAR_COPY)}, among, 0.0)

    def _search(self, queries: dict[int, Numbers], among: Numbers, least: float) -> None:
        """Search lines for matches of at least `least`. The queries come by their group count."""
        for block in self._blocks(among):
            encoded = self.alphabet.encode(self.lines[block].tolist())
            for group_count, of_count in queries.items():
                hopeful = self._of_suitable_length(of_count, block, least)
                if not len(hopeful):
                    continue
                projections = self.alphabet.project(encoded, group_count)
                for start in range(0, len(hopeful), BATCH_QUERIES):
                    batch = hopeful[start : start + BATCH_QUERIES]
                    self._measure(batch, block, self._lcs_bounds(batch, projections), least)

    def _blocks(self, among: Numbers) -> Iterator[Numbers]:
        """Yield the lines that are not empty in blocks of about one length, the middling first.

        Those give most queries a good match early, which then rules out more.
        """
        among = among[self.line_lengths[among] > 0]
        by_length = among[np.argsort(self.line_lengths[among], kind="stable")]
        starts = range(0, len(by_length), BLOCK_LINES)
        for start in sorted(starts, key=lambda start: abs(start - len(by_length) // 2)):
            yield by_length[start : start + BLOCK_LINES]

    def _of_suitable_length(self, queries: Numbers, block: Numbers, least: float) -> Numbers:
        """Return, shortest first, the queries whose length allows a better match in a block."""
        lengths = self.query_lengths[queries]
        closest = np.clip(lengths, self.line_lengths[block[0]], self.line_lengths[block[-1]])
        bounds = 2 * np.minimum(lengths, closest) / (lengths + closest)
        is_hopeful = self._could_win(queries, bounds, least)
        return queries[is_hopeful][np.argsort(lengths[is_hopeful], kind="stable")]

    def _lcs_bounds(self, queries: Numbers, projections: list[list[bytes]]) -> NDArray[np.int32]:
        """Return an upper bound on the LCS of each query with each line of a projected block."""
        bounds = np.zeros((len(queries), len(projections[0])), np.int32)
        query_projections = self.query_projections[len(projections)]
        for all_queries, lines in zip(query_projections, projections, strict=True):
            projected = [all_queries[number] for number in queries.tolist()]
            # Only the first argument's lines need to be short for the SIMD code.
            if len(lines[-1]) <= SIMD_LENGTH < len(projected[0]):
                bounds += cdist(lines, projected, scorer=LCSseq.similarity, dtype=np.int32).T
            else:
                bounds += cdist(projected, lines, scorer=LCSseq.similarity, dtype=np.int32)
        return bounds

    def _measure(
        self, queries: Numbers, block: Numbers, lcs_bounds: NDArray[np.int32], least: float
    ) -> None:
        """Measure each pair of a query and a line that its bound does not rule out."""
        shortest_sums = self.query_lengths[queries] + self.line_lengths[block[0]]
        is_hopeful = self._could_win(queries, 2 * lcs_bounds.max(axis=1) / shortest_sums, least)
        queries = queries[is_hopeful]
        sums = self.query_lengths[queries, None] + self.line_lengths[block]
        bounds = 2 * lcs_bounds[is_hopeful] / sums
        # The likeliest line comes first, since its similarity rules out most of the others.
        self._keep_best(queries, block[bounds.argmax(axis=1)], least)
        rows, columns = np.nonzero(self._could_win(queries[:, None], bounds, least))
        self._keep_best(queries[rows], block[columns], least)

    def _could_win(
        self, queries: Numbers, similarities: NDArray[np.float64], least: float
    ) -> NDArray[np.bool_]:
        """Return whether each similarity is enough to equal or to beat its query's best match."""
        return (similarities >= np.maximum(self.similarities[queries], least)) & (similarities > 0)

    def _keep_best(self, queries: Numbers, lines: Numbers, least: float) -> None:
        """Measure each query against the line beside it, and keep every better match."""
        if not len(queries):
            return
        texts = self.queries[queries].tolist(), self.lines[lines].tolist()
        common = cpdist(*texts, scorer=LCSseq.similarity, dtype=np.int32)
        # Equal fractions give equal floats, so ties are exact.
        similarities = 2 * common / (self.query_lengths[queries] + self.line_lengths[lines])
        for pair in np.flatnonzero(self._could_win(queries, similarities, least)):
            query = queries[pair]
            if (similarities[pair], -lines[pair]) > (
                self.similarities[query],
                -self.numbers[query],
            ):
                self.similarities[query] = similarities[pair]
                self.numbers[query] = lines[pair]
