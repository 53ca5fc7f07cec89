"""One metric of one system: its score, its interval, and whether another system's really differs.

The bootstrap is that of `sacrebleu --paired-bs`, down to the seed and the precision, so that the
figures are the same. Its own functions would count every sentence again for each use.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sacrebleu.significance import estimate_ci

from .formulas import FORMULAS
from .metrics import Counts, scores_of

RESAMPLES, SEED = 1000, 12345


@dataclass(frozen=True)
class Measurement:
    key: str
    counts: Counts
    signature: str

    @cached_property
    def score(self) -> float:
        if formula := FORMULAS.get(self.key):
            return formula(np.array(self.counts, dtype=np.float64))
        totals = [sum(column) for column in zip(*self.counts, strict=True)]
        return float(scores_of(self.key, [totals])[0])

    def by_sentence(self) -> list[float]:
        if formula := FORMULAS.get(self.key):
            return [formula(np.array([row], dtype=np.float64)) for row in self.counts]
        return list(map(float, scores_of(self.key, self.counts)))

    @property
    def interval(self) -> tuple[float, float]:
        """The mean of the resampled scores, and half the width that holds 95% of them."""
        mean, half_width = estimate_ci(self._resampled)
        return float(mean), float(half_width)

    def p_value(self, baseline: "Measurement") -> float:
        """How often the choice of sentences alone would give so large a difference."""
        differences = np.abs(self._resampled - baseline._resampled)
        if not differences.any():
            return 1.0  # sacreBLEU says 0.001 here, which would call a system unlike itself
        larger = differences - differences.mean() > abs(self.score - baseline.score)
        return (int(larger.sum()) + 1) / (RESAMPLES + 1)

    @cached_property
    def _resampled(self) -> NDArray[np.floating]:
        counts, random = np.array(self.counts, dtype=np.float64), np.random.default_rng(SEED)
        draws = (random.choice(len(counts), len(counts)) for _ in range(RESAMPLES))
        if formula := FORMULAS.get(self.key):
            return np.array([formula(counts[drawn]) for drawn in draws])
        counts = counts.astype(np.float32)
        return np.array(scores_of(self.key, (counts[drawn].sum(0) for drawn in draws)))


def joined(parts: Sequence[Measurement]) -> Measurement:
    """The measurement of a whole set, from those of its batches."""
    signature = parts[0].signature
    if len({part.signature.partition("|")[0] for part in parts}) > 1:
        # As sacreBLEU writes it where lines have unequally many references.
        signature = "nrefs:var|" + signature.partition("|")[2]
    return Measurement(parts[0].key, [row for part in parts for row in part.counts], signature)
