"""One metric of one system: its score, its interval, and whether another system's really differs.

The bootstrap is that of `sacrebleu --paired-bs`, down to the seed and the precision, so that the
figures are the same. Its own functions would count every sentence again for each use.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sacrebleu.significance import estimate_ci

from .base import Counts, Draws, Metric, Outputs

RESAMPLES = 1000
SEED = 12345


def bootstrap_draws(size: int) -> Draws:
    """Return the numbers of the sentences in each resample of a set of this size."""
    random = np.random.default_rng(SEED)
    return (random.choice(size, size) for _ in range(RESAMPLES))


@dataclass(frozen=True)
class Measurement:
    """A metric's counts for each sentence of a set, from which all its figures follow."""

    metric: Metric
    counts: Counts
    signature: str

    @classmethod
    def of(cls, metric: Metric, outputs: Outputs) -> Self:
        """Measure a system's outputs with a metric."""
        return cls(metric, *metric.statistics(outputs))

    @cached_property
    def score(self) -> float:
        """The score of the whole set."""
        return self.metric.score(self.counts)

    def by_sentence(self) -> list[float]:
        """Return the score that each sentence would have alone."""
        return self.metric.sentence_scores(self.counts)

    @property
    def interval(self) -> tuple[float, float]:
        """The mean of the resampled scores, and half the width that holds 95% of them."""
        mean, half_width = estimate_ci(self._resampled)
        return float(mean), float(half_width)

    def p_value(self, baseline: "Measurement") -> float:
        """Return how often the choice of sentences alone would give so large a difference."""
        differences = np.abs(self._resampled - baseline._resampled)
        if not differences.any():
            return 1.0  # sacreBLEU says 0.001 here, which would call a system unlike itself.
        is_larger = differences - differences.mean() > abs(self.score - baseline.score)
        return (int(is_larger.sum()) + 1) / (len(differences) + 1)

    @cached_property
    def _resampled(self) -> NDArray[np.floating]:
        """The scores of the bootstrap's resamples, which are the same draws for every system."""
        draws = bootstrap_draws(len(self.counts))
        return self.metric.resampled_scores(np.array(self.counts, dtype=np.float64), draws)


Measurements = Mapping[str, Measurement]  # by the metric's key


def joined(parts: Sequence[Measurement]) -> Measurement:
    """Return the measurement of a whole set, from those of its batches."""
    signature = parts[0].signature
    reference_counts = {part.signature.partition("|")[0] for part in parts}
    if len(reference_counts) > 1:
        # sacreBLEU writes this where lines have unequally many references.
        signature = "nrefs:var|" + signature.partition("|")[2]
    return Measurement(parts[0].metric, [row for part in parts for row in part.counts], signature)


def pooled(parts: Sequence[Measurements], keys: Iterable[str]) -> Measurements:
    """Join the measurements of several batches or sets into one for each of these metrics."""
    return {key: joined([part[key] for part in parts]) for key in keys}
