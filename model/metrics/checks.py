"""What TER would cost, and so whether it is measured by default."""

from collections.abc import Sequence
from itertools import chain, product

from .metrics import QUICK, USUAL, Texts, ter_splits_characters
from .references import first_of_each_line
from .tokenizers import scored_language

TER_SECONDS = 30.0
# sacreBLEU's TER takes about this long, times the cube of a sentence's length, on one core.
_SECONDS_BY_WORDS, _SECONDS_BY_CHARACTERS = 0.3e-6, 1.2e-6


def ter_seconds(
    systems: Sequence[Texts], references: Sequence[Texts], language: str | None
) -> float:
    """An estimate from the lengths alone, so that the same texts always get the same metrics."""
    by_characters = ter_splits_characters(scored_language(references, language))
    length = len if by_characters else lambda text: len(text.split())
    pairs = chain.from_iterable(zip(*two, strict=True) for two in product(systems, references))
    cubes = sum(max(map(length, pair)) ** 3 for pair in pairs)
    return cubes * (_SECONDS_BY_CHARACTERS if by_characters else _SECONDS_BY_WORDS)


def usual_metrics(sets: Sequence[Sequence[Texts]], language: str | None) -> Sequence[str]:
    """For sets with these references. TER's cost goes by them, so all models get the same."""
    seconds = max(ter_seconds([first_of_each_line(each)], each, language) for each in sets)
    return USUAL if seconds <= TER_SECONDS else QUICK
