"""Texts as bags of hashed words, made with array operations and with no knowledge of the language.

In a script with spaces, a word stands for its first letters, which leaves most inflection out. A
long word stands for its last letters too, which finds the head of a compound and a stem behind a
prefix. In a script without spaces, every few characters in a row count as a word.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Self

import numpy as np
import regex
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

HASH_BITS = 22
HASHES = 1 << HASH_BITS
NUMBER_BIT = HASHES >> 1  # It is set in the hash of a number, and in no other.
LONG_WORD = 8  # letters
MOST_CHARACTERS = 4000  # of a text; the rest gives no words
TEXTS_AT_ONCE = 1000  # so that the arrays of characters stay in the processor's cache
_MULTIPLIER = np.uint32(0x9E3779B1)


class Kind(IntEnum):
    """The kinds of character. A run of characters of one kind is cut into words in one way."""

    UNSEEN = 0
    SPACE = 1
    LETTER = 2
    DIGIT = 3
    PUNCTUATION = 4
    SYLLABLE = 5  # of Korean
    IDEOGRAPH = 6
    UNSPACED = 7  # a letter of Thai, Khmer and the like, or hiragana
    KATAKANA = 8


_PATTERNS = {
    Kind.DIGIT: r"\p{Nd}",
    Kind.IDEOGRAPH: r"\p{Han}|\p{Yi}",
    Kind.SYLLABLE: r"\p{Hangul}",
    Kind.KATAKANA: r"\p{Katakana}|ー",
    Kind.UNSPACED: r"\p{Hiragana}|\p{Line_Break=Complex_Context}",
    Kind.LETTER: r"[\p{L}\p{M}\u00ad\u200c\u200d]",
    Kind.PUNCTUATION: r"[\p{P}\p{S}]",
}
_KIND_PATTERN = regex.compile("|".join(f"(?P<{k.name}>{text})" for k, text in _PATTERNS.items()))
_WIDTHS = np.array([0, 0, 5, 5, 1, 2, 2, 3, 3])  # most characters in a word, by kind


@dataclass(frozen=True)
class Bags:
    """The distinct words of each of several texts, as hashes in one array."""

    hashes: NDArray[np.int32]  # in rising order within each text
    sizes: Integers  # the number of words in each text
    lengths: Integers  # the number of characters in each text

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """Cut texts into words."""
        batches = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            batch = texts[start : start + TEXTS_AT_ONCE]
            keys = _word_keys([text[:MOST_CHARACTERS] for text in batch])
            batches.append(cls.from_keys(keys, lengths_of(batch)))
        return cls.joined(batches)

    @classmethod
    def from_keys(cls, keys: Integers, lengths: Integers) -> Self:
        """Gather words that are given as `keys` gives them, in any order and with repeats."""
        keys = np.sort(keys)
        keys = keys[np.diff(keys, prepend=-1) != 0]
        hashes = (keys & (HASHES - 1)).astype(np.int32)
        return cls(hashes, np.bincount(keys >> HASH_BITS, minlength=len(lengths)), lengths)

    @classmethod
    def joined(cls, parts: Sequence["Bags"]) -> Self:
        """Return the bags of all parts, one part after another."""
        if not parts:
            return cls(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0, np.int64))
        hashes = np.concatenate([part.hashes for part in parts])
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(hashes, sizes, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Integers:
        """Where each text's words begin in `hashes`, and then where the last one's end."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    def rows(self) -> Integers:
        """Return the number of the text that each word in `hashes` belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def keys(self) -> Integers:
        """Return each word as one number, made of its text's number and its hash."""
        return self.rows() << HASH_BITS | self.hashes

    def have_numbers(self) -> Mask:
        """Return a mask of the texts that have a number in digits."""
        return np.bincount(self.rows()[self.hashes >= NUMBER_BIT], minlength=len(self)) > 0

    def take(self, rows: Integers) -> "Bags":
        """Return the bags of the texts with these numbers, in that order."""
        sizes = self.sizes[rows]
        return Bags(self.hashes[ranges(self.starts[rows], sizes)], sizes, self.lengths[rows])

    def digests(self) -> NDArray[np.uint64]:
        """Return a 64-bit hash of each bag."""
        mixed = (self.hashes.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
        totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
        return np.diff(totals[self.starts])


@dataclass(frozen=True)
class BagPairs:
    """The bags of words of the sources and of the targets of several pairs."""

    sources: Bags
    targets: Bags

    @classmethod
    def of(cls, sources: Sequence[str], targets: Sequence[str]) -> Self:
        """Cut both sides of pairs into words."""
        return cls(Bags.of(sources), Bags.of(targets))

    @classmethod
    def joined(cls, parts: Sequence["BagPairs"]) -> Self:
        """Return the pairs of all parts, one part after another."""
        sources = Bags.joined([part.sources for part in parts])
        return cls(sources, Bags.joined([part.targets for part in parts]))

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: Integers, target_rows: Integers | None = None) -> "BagPairs":
        """Return the pairs with these numbers, or their sources beside other pairs' targets."""
        if target_rows is None:
            target_rows = rows
        return BagPairs(self.sources.take(rows), self.targets.take(target_rows))

    def digests(self) -> NDArray[np.uint64]:
        """Return a 64-bit hash of each pair. Pairs with the same words have the same."""
        return self.sources.digests() * np.uint64(0xD6E8FEB86659FD93) + self.targets.digests()

    def distinct(self) -> "BagPairs":
        """Return one of each set of pairs with the same words, in the order of their digests."""
        return self.take(np.unique(self.digests(), return_index=True)[1])


def lengths_of(texts: Sequence[str]) -> Integers:
    """Return the number of characters in each text."""
    return np.fromiter(map(len, texts), np.int64, len(texts))


def ranges(starts: Integers, sizes: Integers) -> Integers:
    """Return the numbers of several ranges, one range after another."""
    ends = np.cumsum(sizes)
    numbers: Integers = np.repeat(starts - (ends - sizes), sizes) + np.arange(sizes.sum())
    return numbers


def _word_keys(texts: Sequence[str]) -> Integers:
    """Return each word of the texts as one number, made of its text's number and its hash."""
    padding = " " * int(_WIDTHS.max())
    encoded = (" ".join(texts) + padding).encode("utf-32-le", "surrogatepass")
    kinds, characters = _classify(np.frombuffer(encoded, np.uint32))
    starts, widths = _find_words(kinds)

    hashes = np.zeros(len(starts), np.uint32)
    for place in range(_WIDTHS.max()):
        hashes += characters[place:].take(starts) * (widths > place)
        hashes *= _MULTIPLIER
    hashes >>= np.uint32(32 - HASH_BITS + 1)
    hashes[kinds.take(starts) == Kind.DIGIT] |= np.uint32(NUMBER_BIT)

    rows = np.searchsorted(np.cumsum(lengths_of(texts) + 1), starts, side="right")
    return rows << HASH_BITS | hashes


def _find_words(kinds: NDArray[np.uint8]) -> tuple[Integers, Integers]:
    """Return where each word starts among characters of these kinds, and how many it takes."""
    run_starts = np.concatenate([[0], np.flatnonzero(kinds[1:] != kinds[:-1]) + 1])
    run_sizes = np.diff(run_starts, append=len(kinds))
    not_blank = np.flatnonzero(kinds.take(run_starts) != Kind.SPACE)
    run_starts = run_starts.take(not_blank)
    run_sizes = run_sizes.take(not_blank)
    run_kinds = kinds.take(run_starts)
    widths = np.minimum(_WIDTHS.take(run_kinds), run_sizes)

    long = np.flatnonzero((run_kinds <= Kind.DIGIT) & (run_sizes >= LONG_WORD))
    endings = run_starts[long] + run_sizes[long] - widths[long]

    unspaced = np.flatnonzero(run_kinds >= Kind.SYLLABLE)
    further = run_sizes[unspaced] - widths[unspaced]
    overlapping = ranges(run_starts[unspaced] + 1, further)

    ideographs = np.flatnonzero(kinds == Kind.IDEOGRAPH)  # Each has a meaning of its own too.
    all_starts = [run_starts, endings, overlapping, ideographs]
    all_widths = [widths, widths[long], widths[unspaced].repeat(further), np.ones_like(ideographs)]
    return np.concatenate(all_starts), np.concatenate(all_widths)


@cache
def _character_tables() -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """Return the tables of each code point's kind and plain form, which `_classify` fills in."""
    return np.zeros(0x110000, np.uint8), np.zeros(0x110000, np.uint32)


def _classify(code_points: NDArray[np.uint32]) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """Return each character's kind, and its plain form: without case or width, or as 0 to 9."""
    kinds, plain_forms = _character_tables()
    indices = code_points.astype(np.intp)
    for code_point in np.unique(indices[kinds.take(indices) == Kind.UNSEEN]).tolist():
        character = unicodedata.normalize("NFKC", chr(code_point)).casefold()[0]
        if character.isdecimal():
            character = str(int(character))
        match = _KIND_PATTERN.match(character)
        plain_forms[code_point] = ord(character)
        kinds[code_point] = Kind[match.lastgroup] if match else Kind.SPACE
    return kinds.take(indices), plain_forms.take(indices)
