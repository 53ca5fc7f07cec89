"""How long TER would take, and so whether it is measured by default."""

from collections.abc import Sequence
from itertools import product

from .base import Texts
from .names import QUICK, USUAL
from .references import References, first_of_each_line
from .sacrebleu_metrics import ter_splits_characters
from .tokenizers import scored_language

TER_SECONDS = 30.0  # the longest that TER may take unless it is asked for
# sacreBLEU's TER takes about this long, times the cube of a sentence's length, on one core.
_SECONDS_BY_WORDS = 0.3e-6
_SECONDS_BY_CHARACTERS = 1.2e-6


def ter_seconds(systems: Sequence[Texts], references: References, language: str | None) -> float:
    """Estimate the seconds that TER takes on these systems' outputs.

    The estimate goes by lengths alone, so that the same texts always get the same metrics.
    """
    by_characters = ter_splits_characters(scored_language(references, language))

    def length(text: str) -> int:
        return len(text) if by_characters else len(text.split())

    cubes = 0
    for hypotheses, stream in product(systems, references):
        for hypothesis, reference in zip(hypotheses, stream, strict=True):
            cubes += max(length(hypothesis), length(reference)) ** 3
    return cubes * (_SECONDS_BY_CHARACTERS if by_characters else _SECONDS_BY_WORDS)


def usual_metrics(references: References, language: str | None) -> Sequence[str]:
    """Return the default metrics for translating a set: BLEU, both chrFs, and TER if it is quick.

    TER's cost is judged by the references, so that every model gets the same metrics.
    """
    seconds = ter_seconds([first_of_each_line(references)], references, language)
    return USUAL if seconds <= TER_SECONDS else QUICK
