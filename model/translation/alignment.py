"""Putting markup back into the translation of a bare sentence.

A word of the translation belongs to a span of the source if the model finds it likelier given that
span alone than given the rest alone. That takes no attention weights, so it serves any network.
Words that are spelt alike, and words in like places, count too.

A "unit" is a word or a punctuation mark of the translation. A "tag" here is any part of the source
that is markup, given by its index among the parts.
"""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from ...data.text.masking import separates_words, without_markup
from ...data.text.numbers import NUMBER
from ...data.text.placeholders import MARKUP, Kind, Part, neighbours, tag_pairs
from ...data.text.words import WORD_CHARACTER, find_phrases

Scores = NDArray[np.float64]  # for each unit of the translation; above 0 it belongs to the span
# Weights beside that of the model, chosen on the help articles' training and validation text.
SPELLING_WEIGHT = 2.0
PLACE_WEIGHT = 1.0
LENGTH_WEIGHT = 0.5
MOST_COMPARISONS = 40_000  # of words with words; beyond it, spelling is left out
NATS = 4.0  # a difference in log-probability that is a clear sign
_UNIT = regex.compile(rf"{NUMBER.pattern}\b|{WORD_CHARACTER}+|(?=\S)\X")


class Placement(NamedTuple):
    """A tag of the source, and the unit of the translation before which it goes."""

    tag: int
    unit: int


class SourceWord(NamedTuple):
    """A word of the source in lower case, and the index of the part that it stands in."""

    part: int
    text: str


class Alignment:
    """The placing of one source's markup in one translation of its bare text."""

    def __init__(self, source: list[Part], translation: str) -> None:
        self.source = source
        self.translation = translation
        self.pairs = tag_pairs(source)
        phrases = [part.text for part in source if part.kind in (Kind.FIELD, Kind.TERM)]
        self.unit_spans = _unit_spans(translation, phrases)
        self.units = [translation[start:end] for start, end in self.unit_spans]
        self.is_word = [any(map(str.isalnum, unit)) for unit in self.units]
        self.source_words = list(_source_words(source, phrases))
        # A pair's span is what it holds. That of any other tag is all that precedes it.
        voids = [index for index, part in enumerate(source) if part.kind in (Kind.VOID, Kind.BLOCK)]
        self.around_words = {tag for tag, end in self.pairs.items() if self._count_words(tag, end)}
        self.spans = {
            tag: (tag + 1, self.pairs[tag]) if tag in self.around_words else (0, tag)
            for tag in [*self.pairs, *voids]
        }
        self.scores: dict[int, Scores] = {}

    def probes(self) -> Iterator[str]:
        """Yield two sources for each span: that span alone, and the rest alone."""
        for start, end in self.spans.values():
            yield without_markup(self.source[start:end])
            yield f"{without_markup(self.source[:start])} {without_markup(self.source[end:])}"

    def placed(self, spellings: Sequence[bytes], log_p: Sequence[Sequence[float]]) -> list[Part]:
        """Return the translation with the markup in it.

        `spellings` are the bytes of its tokens. `log_p` has their log-probabilities given each
        probe, or is empty.
        """
        count = len(self.units)
        unit_ends = np.cumsum([len(unit.replace(" ", "").encode()) for unit in self.units])
        token_starts = np.cumsum([0, *(len(token.replace(b" ", b"")) for token in spellings)])[:-1]
        unit_of_token = unit_ends.searchsorted(token_starts, side="right")
        likeness = np.zeros((len(self.source_words), count))
        if 0 < likeness.size <= MOST_COMPARISONS:
            for row, word in enumerate(self.source_words):
                likeness[row] = [_likeness(word.text, unit.lower()) for unit in self.units]
        for number, tag in enumerate(self.spans):
            evidence = np.zeros(count)
            if log_p:
                gain = np.subtract(log_p[2 * number], log_p[2 * number + 1])[: len(unit_of_token)]
                evidence += np.bincount(unit_of_token, gain, count + 1)[:count]
            self.scores[tag] = self._score_units(tag, evidence, likeness)
        placements = list(self._place_between(-1, len(self.source), 0, count))
        return list(self._interleave(placements))

    def _count_words(self, start: int, end: int) -> int:
        """Count the source's words in the parts from `start` up to `end`."""
        return sum(start <= word.part < end for word in self.source_words)

    def _score_units(self, tag: int, evidence: Scores, likeness: Scores) -> Scores:
        """Score each unit for a tag's span: by the model's evidence, its spelling and its place."""
        start, end = self.spans[tag]
        inside = np.array([start <= word.part < end for word in self.source_words], dtype=bool)
        spelling = likeness[inside].max(0, initial=0) - likeness[~inside].max(0, initial=0)
        word_count = max(1, len(self.source_words))
        relative_start = self._count_words(0, start) / word_count
        relative_end = self._count_words(0, end) / word_count
        places = (np.cumsum(self.is_word) - 0.5) / max(1, sum(self.is_word))
        past_start = places - relative_start if start else 1
        depth = np.minimum(past_start, relative_end - places)  # below 0 outside the span
        scores = np.tanh(evidence / NATS) + SPELLING_WEIGHT * spelling + PLACE_WEIGHT * depth
        return np.asarray(scores * self.is_word)

    def _place_between(
        self, opening: int, closing: int, low: int, high: int
    ) -> Iterator[Placement]:
        """Place the tags between two parts of the source among the units `low` to `high`."""
        children = self._children(opening, closing)
        ranges: dict[int, tuple[int, int]] = {}  # of units, by tag
        is_free = [low <= unit < high for unit in range(len(self.units))]
        pairs = [tag for tag in children if tag in self.around_words]
        pairs.sort(key=lambda tag: -self.scores[tag].max(initial=0))
        for number, tag in enumerate(pairs, start=1):
            first, end = self._best_range(tag, is_free, len(pairs) - number, high)
            ranges[tag] = (first, end)
            is_free[first:end] = [False] * (end - first)
        within_pairs = {gap for first, end in ranges.values() for gap in range(first + 1, end)}
        earliest = low
        for tag in children:
            if tag not in self.around_words:
                gaps = [gap for gap in range(earliest, high + 1) if gap not in within_pairs]
                earliest = self._best_gap(tag, gaps)
                ranges[tag] = (earliest, earliest)
        for tag in sorted(ranges, key=ranges.__getitem__):
            first, end = ranges[tag]
            yield Placement(tag, first)
            if tag in self.pairs:
                yield from self._place_between(tag, self.pairs[tag], first, end)
                yield Placement(self.pairs[tag], end)

    def _children(self, opening: int, closing: int) -> list[int]:
        """Return the tags between two parts of the source that stand in no pair between those."""
        children = []
        index = opening + 1
        while index < closing:
            if index in self.spans:
                children.append(index)
            index = self.pairs.get(index, index) + 1
        return children

    def _best_range(
        self, tag: int, is_free: list[bool], other_pairs: int, high: int
    ) -> tuple[int, int]:
        """Return the free units that a pair goes around. They leave a word for each other pair."""
        free_units = [unit for unit, free in enumerate(is_free) if free]
        words = [unit for unit in free_units if self.is_word[unit]]
        score_sums = np.cumsum([0, *self.scores[tag]])
        taken_before = np.cumsum([0, *np.logical_not(is_free)])
        start, stop = self.spans[tag]
        expected = self._count_words(start, stop) * sum(self.is_word) / len(self.source_words)
        longest = max(1, min(len(words) - other_pairs, round(3 * expected) + 5))
        choices = []
        for number, first in enumerate(words):
            for size, last in enumerate(words[number : number + longest], start=1):
                if taken_before[last] == taken_before[first]:
                    score = score_sums[last + 1] - score_sums[first]
                    cost = LENGTH_WEIGHT * abs(np.log(size / expected))
                    choices.append((score - cost, first, last + 1))
        if not choices:
            return high, high
        _, first, end = max(choices)
        # Punctuation at the span's edges stays within the pair.
        text = without_markup(self.source[start:stop]).strip()
        marks = {unit for unit in free_units if not self.is_word[unit]}
        if not text[0].isalnum() and first - 1 in marks:
            first -= 1
        if not text[-1].isalnum() and end in marks:
            end += 1
        return first, end

    def _best_gap(self, tag: int, gaps: list[int]) -> int:
        """Return the best of these gaps between units for a tag that holds no words.

        Among equal ones, it is that after the punctuation if the tag follows some in the source.
        """
        before = without_markup(self.source[:tag]).strip()
        if not before:
            return min(gaps)
        has_words_after = self._count_words(tag, len(self.source)) > 0
        sums = np.cumsum([0, *(self.scores[tag] if has_words_after else self.is_word)])
        direction = -1 if before[-1].isalnum() else 1
        return max(gaps, key=lambda gap: (sums[gap], direction * gap))

    def _interleave(self, placements: list[Placement]) -> Iterator[Part]:
        """Yield the translation's units and the placed tags, spaced as the source has them."""
        edges = [0, *(edge for span in self.unit_spans for edge in span), len(self.translation)]
        spaces = [self.translation[start:end] for start, end in pairwise(edges)][::2]
        for unit, space in enumerate(spaces):
            is_word = any(self.is_word[unit : unit + 1])  # The last space has no unit after it.
            for tag in (placement.tag for placement in placements if placement.unit == unit):
                part = self.source[tag]
                before, after = neighbours(self.source, tag)
                if part.kind == Kind.OPEN:
                    yield Part(Kind.TEXT, space)
                    space = ""
                elif part.kind != Kind.CLOSE and before == " ":
                    yield Part(Kind.TEXT, " ")
                    space = space if after == " " else ""
                elif (part.plain == " " and after != " ") or separates_words(self.source, tag):
                    space = ""  # The tag stands in its place.
                elif part.kind == Kind.CLOSE and after == " " and is_word and spaces[unit]:
                    space = space or " "  # An empty pair has used it up.
                yield part
            yield Part(Kind.TEXT, space + "".join(self.units[unit : unit + 1]))


def _source_words(source: list[Part], phrases: list[str]) -> Iterator[SourceWord]:
    """Yield the words of a source outside its markup. Each of the `phrases` is one word."""
    for index, part in enumerate(source):
        if part.kind in MARKUP:
            continue
        for start, end in _unit_spans(part.text, phrases):
            if any(map(str.isalnum, part.text[start:end])):
                yield SourceWord(index, part.text[start:end].lower())


def _unit_spans(text: str, phrases: list[str]) -> list[tuple[int, int]]:
    """Return the spans of a text's words and punctuation marks. Each phrase is one word."""
    spans = []
    done = 0
    for start, end in find_phrases(phrases, text):
        spans += [unit.span() for unit in _UNIT.finditer(text, done, start)]
        spans.append((start, end))
        done = end
    return spans + [unit.span() for unit in _UNIT.finditer(text, done)]


def _likeness(one: str, other: str) -> float:
    """Score two words' spellings: 1 for the same, and 0 if they share no more than any two do."""
    if one == other:
        return 1.0 if len(one) > 3 or one.isdigit() else 0.3
    if min(len(one), len(other)) < 4 or one.isdigit():
        return 0.0
    return max(0.0, 2 * SequenceMatcher(None, one, other).ratio() - 1)
