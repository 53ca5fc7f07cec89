"""Finding pairs that are alike but for their numbers, such as two products of one shop.

A crawler joins many such pairs, and their words match too well for a lexicon to object. Sound
translations change a number too, as when miles become kilometres, but seldom. So these pairs are
dropped only from text that has too many of them.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .lexicon import Lexicon
from .words import BagPairs, Mask

MOST_IN_CLEAN_TEXT = 0.07  # as a share of the pairs that have numbers on both sides
_DIGIT = re.compile(r"\d")


def with_other_numbers(
    sources: Sequence[str], targets: Sequence[str], pairs: BagPairs, judged: Mask, lexicon: Lexicon
) -> Mask:
    """Return a mask of the judged pairs whose numbers differ, unless clean text has as many.

    `pairs` has the words of the texts. A number that the lexicon can translate does not differ.
    """
    rows = np.flatnonzero(judged & pairs.sources.have_numbers() & pairs.targets.have_numbers())
    in_source, in_target = lexicon.evidence(pairs.take(rows))
    suspects = rows[(in_source.lone_numbers > 0) & (in_target.lone_numbers > 0)]
    differs = np.zeros(len(pairs), bool)
    differs[suspects] = [_have_other_digits(sources[row], targets[row]) for row in suspects]
    count = differs.sum()
    at_least = count - 2 * math.sqrt(count)  # Chance may have added two standard errors.
    dropped: Mask = differs & (at_least > MOST_IN_CLEAN_TEXT * len(rows))
    return dropped


def _have_other_digits(source: str, target: str) -> bool:
    """Return whether two texts have about as many digits, and each has one that the other lacks.

    Zeros and order are ignored, so that 35,000 is 3万5000, and a date may take any form.
    """
    first, second = (Counter(map(int, _DIGIT.findall(text))) for text in (source, target))
    if abs(first.total() - second.total()) > 1:  # One side says more, or has another calendar.
        return False
    del first[0], second[0]
    return bool(first - second and second - first)
