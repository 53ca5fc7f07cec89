"""Putting markup back into the translation of a bare sentence.

A word of the translation belongs to a span of the source if the model finds it likelier given that
span alone than given the rest alone. That takes no attention weights, so it serves any network.
Words that are spelt alike, and words in like places, count too.
"""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from ...data.text.masking import separates_words, without_markup
from ...data.text.numbers import NUMBER
from ...data.text.placeholders import MARKUP, Kind, Part, neighbours, tag_pairs
from ...data.text.words import WORD_CHARACTER, find_phrases

Scores = NDArray[np.float64]  # for each unit of the translation; above 0 it belongs to the span
Placed = tuple[int, int]  # a part of the source, and the unit before which it stands
# Weights beside that of the model, chosen on the help articles' training and validation text.
SPELLING, PLACE, LENGTH = 2.0, 1.0, 0.5
MOST_COMPARISONS = 40_000  # of words with words; beyond it, spelling is left out
NATS = 4.0  # a difference in log-probability that is a clear sign
_UNIT = regex.compile(rf"{NUMBER.pattern}\b|{WORD_CHARACTER}+|(?=\S)\X")


class Alignment:
    def __init__(self, source: list[Part], translation: str) -> None:
        self.source, self.translation, self.pairs = source, translation, tag_pairs(source)
        whole = [part.text for part in source if part.kind in (Kind.FIELD, Kind.TERM)]
        self.spans_of_units = _units(translation, whole)
        self.units = [translation[start:end] for start, end in self.spans_of_units]
        self.is_word = [any(map(str.isalnum, unit)) for unit in self.units]
        self.words = [
            (at, word.lower())
            for at, part in enumerate(source)
            if part.kind not in MARKUP
            for word in (part.text[start:end] for start, end in _units(part.text, whole))
            if any(map(str.isalnum, word))
        ]
        voids = (at for at, part in enumerate(source) if part.kind in (Kind.VOID, Kind.BLOCK))
        empty = [at for at, end in self.pairs.items() if not self._words_in(at, end)]
        # The span of a pair is what it holds, and that of anything else is all that precedes it.
        self.spans = self.pairs | dict.fromkeys([*voids, *empty], -1)
        self.scores: dict[int, Scores] = {}

    def probes(self) -> Iterator[str]:
        """For each span, the source with that span alone and with the rest alone."""
        for start, end in map(self._bounds, self.spans):
            yield without_markup(self.source[start:end])
            yield f"{without_markup(self.source[:start])} {without_markup(self.source[end:])}"

    def placed(self, spellings: Sequence[bytes], log_p: Sequence[Sequence[float]]) -> list[Part]:
        """The translation with the markup. `log_p` has that of its tokens, given each probe."""
        ends = np.cumsum([len(unit.replace(" ", "").encode()) for unit in self.units])
        starts = np.cumsum([0, *(len(each.replace(b" ", b"")) for each in spellings)])[:-1]
        owners, count = ends.searchsorted(starts, side="right"), len(self.units)
        likeness = np.zeros((len(self.words), count))
        if 0 < likeness.size <= MOST_COMPARISONS:
            likeness[:] = [[_likeness(w, u.lower()) for u in self.units] for _, w in self.words]
        for number, at in enumerate(self.spans):
            evidence = np.zeros(count)
            if log_p:
                gain = np.subtract(log_p[2 * number], log_p[2 * number + 1])[: len(owners)]
                evidence += np.bincount(owners, gain, count + 1)[:count]
            self.scores[at] = self._scores(at, evidence, likeness)
        return list(self._written(list(self._place(-1, len(self.source), 0, count))))

    def _bounds(self, at: int) -> tuple[int, int]:
        return (at + 1, self.spans[at]) if self.spans[at] > 0 else (0, at)

    def _words_in(self, start: int, end: int) -> int:
        return sum(start <= at < end for at, _ in self.words)

    def _scores(self, at: int, evidence: Scores, likeness: Scores) -> Scores:
        start, end = self._bounds(at)
        inside = np.array([start <= place < end for place, _ in self.words], dtype=bool)
        alike = likeness[inside].max(0, initial=0) - likeness[~inside].max(0, initial=0)
        first, last = (self._words_in(0, each) / max(1, len(self.words)) for each in (start, end))
        places = (np.cumsum(self.is_word) - 0.5) / max(1, sum(self.is_word))
        depth = np.minimum(places - first if start else 1, last - places)  # below 0 outside it
        scores = np.tanh(evidence / NATS) + SPELLING * alike + PLACE * depth
        return np.asarray(scores * self.is_word)

    def _place(self, opening: int, closing: int, low: int, high: int) -> Iterator[Placed]:
        """The markup between these two parts of the source, within these units, in its order."""
        children, at = [], opening + 1
        while at < closing:
            children += [at] * (at in self.spans)
            at = self.pairs.get(at, at) + 1
        ranges: dict[int, tuple[int, int]] = {}
        free = [low <= u < high for u in range(len(self.units))]
        pairs = [at for at in children if self.spans[at] > 0]
        pairs.sort(key=lambda at: -self.scores[at].max(initial=0))
        for left, at in enumerate(pairs, start=1):
            first, end = ranges[at] = self._best_range(at, free, len(pairs) - left, high)
            free[first:end] = [False] * (end - first)
        earliest = low
        for at in (at for at in children if at not in ranges):
            inside = {k for a, b in ranges.values() for k in range(a + 1, b)}
            gaps = [k for k in range(earliest, high + 1) if k not in inside]
            earliest = self._best_gap(at, gaps)
            ranges[at] = earliest, earliest
        for at in sorted(ranges, key=ranges.__getitem__):
            yield at, ranges[at][0]
            if at in self.pairs:
                yield from self._place(at, self.pairs[at], *ranges[at])
                yield self.pairs[at], ranges[at][1]

    def _best_range(self, at: int, free: list[bool], others: int, high: int) -> tuple[int, int]:
        """Free units, from a word to a word, that leave a word for each of the other pairs."""
        words = [u for u, is_free in enumerate(free) if is_free and self.is_word[u]]
        sums, walls = (np.cumsum([0, *each]) for each in (self.scores[at], np.logical_not(free)))
        expected = self._words_in(*self._bounds(at)) * sum(self.is_word) / len(self.words)
        longest = max(1, min(len(words) - others, round(3 * expected) + 5))
        choices = [
            (sums[last + 1] - sums[first] - LENGTH * abs(np.log(size / expected)), first, last + 1)
            for n, first in enumerate(words)
            for size, last in enumerate(words[n : n + longest], start=1)
            if walls[last] == walls[first]
        ]
        if not choices:
            return high, high
        (_, first, end), text = (
            max(choices),
            without_markup(self.source[slice(*self._bounds(at))]).strip(),
        )
        marks = {u for u, is_free in enumerate(free) if is_free and not self.is_word[u]}
        first -= not text[0].isalnum() and first - 1 in marks
        end += not text[-1].isalnum() and end in marks
        return first, end

    def _best_gap(self, at: int, gaps: list[int]) -> int:
        """Among equal ones, that after the punctuation if it follows some in the source."""
        sums, before = np.cumsum([0, *self.scores[at]]), without_markup(self.source[:at]).strip()
        if not self._words_in(at, len(self.source)):
            sums = np.cumsum([0, *self.is_word])
        turn = -1 if before[-1:].isalnum() or not before else 1
        return max(gaps, key=lambda gap: (sums[gap] * bool(before), turn * gap))

    def _written(self, placed: list[Placed]) -> Iterator[Part]:
        edges = [0, *(edge for span in self.spans_of_units for edge in span), len(self.translation)]
        spaces = [self.translation[a:b] for a, b in pairwise(edges)][::2]
        for unit, space in enumerate(spaces):
            for at in (at for at, place in placed if place == unit):
                part = self.source[at]
                before, after = neighbours(self.source, at)
                if part.kind == Kind.OPEN:
                    yield Part(Kind.TEXT, space)
                    space = ""
                elif part.kind != Kind.CLOSE and before == " ":
                    yield Part(Kind.TEXT, " ")
                    space = space if after == " " else ""
                elif (part.plain == " " and after != " ") or separates_words(self.source, at):
                    space = ""  # it stands in its place
                elif (
                    part.kind == Kind.CLOSE and after == " " and any(self.is_word[unit : unit + 1])
                ):
                    space = space or " " * bool(spaces[unit])  # which an empty pair has used up
                yield part
            yield Part(Kind.TEXT, space + "".join(self.units[unit : unit + 1]))


def _units(text: str, whole: list[str]) -> list[tuple[int, int]]:
    """The spans of a text's words and punctuation marks. Each phrase of `whole` is one word."""
    spans = []
    done = 0
    for start, end in find_phrases(whole, text):
        spans += [unit.span() for unit in _UNIT.finditer(text, done, start)]
        spans.append((start, end))
        done = end
    return spans + [unit.span() for unit in _UNIT.finditer(text, done)]


def _likeness(one: str, other: str) -> float:
    """1 for the same word, and 0 for words that share no more than any two do."""
    if one == other:
        return 1.0 if len(one) > 3 or one.isdigit() else 0.3
    if min(len(one), len(other)) < 4 or one.isdigit():
        return 0.0
    return max(0.0, 2 * SequenceMatcher(None, one, other).ratio() - 1)
