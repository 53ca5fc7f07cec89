"""How well confidence ranks a set's lines, for the run's report."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from markupsafe import Markup

from .plots import Dot, dots

FIFTHS = ("lowest", "second", "middle", "fourth", "highest")
FEWEST_LINES = 25


class Ranking(NamedTuple):
    """What a reviewer finds by reading the fifth of a set's lines with the lowest confidence."""

    found: float  # the share of the worst fifth by chrF
    found_unfitted: float  # the same, were the lines ranked by the model's bare probability
    fifths: list[Dot]  # the mean chrF in each fifth by confidence

    @classmethod
    def of(
        cls, confidences: Sequence[float], unfitted: Sequence[float], chrf: Sequence[float]
    ) -> Self | None:
        """Measure the ranking of lines, or return None if they are too few or all score alike."""
        scores = np.array(chrf)
        if len(scores) < FEWEST_LINES or scores.min() == scores.max():
            return None
        parts = np.array_split(scores[np.argsort(confidences, kind="stable")], len(FIFTHS))
        fifths = [
            Dot(name, float(part.mean()), float(1.96 * part.std() / np.sqrt(len(part))))
            for name, part in zip(FIFTHS, parts, strict=True)
        ]
        return cls(worst_found(confidences, chrf), worst_found(unfitted, chrf), fifths)

    def plot(self, name: str) -> Markup:
        """Draw the mean chrF of each fifth of the set of this name."""
        return dots(f"{name}: chrF by confidence", self.fifths)


def worst_found(confidences: Sequence[float], chrf: Sequence[float]) -> float:
    """Return the share of the worst fifth of the lines that is in the least confident fifth.

    Lines that tie at the edge of the worst fifth count for a part each.
    """
    scores = np.array(chrf)
    size = len(scores) // len(FIFTHS)
    edge = np.sort(scores)[size - 1]
    part_of_a_tie = (size - np.sum(scores < edge)) / np.sum(scores == edge)
    is_worst = (scores < edge) + part_of_a_tie * (scores == edge)
    return float(is_worst[np.argsort(confidences, kind="stable")[:size]].mean())
