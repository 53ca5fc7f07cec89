"""A user's own metric: a function of a whole set's sources, translations and references."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ... import InputError
from .base import CountArray, Counts, Draws, Metric, Outputs, Statistics
from .measurement import bootstrap_draws
from .references import first_of_each_line

CorpusFunction = Callable[[list[str], list[str], list[str]], float]
RESAMPLES = 200  # Each is a call of the function, so there are fewer than for other metrics.


@dataclass(frozen=True, kw_only=True)
class UserMetric(Metric):
    """A metric that scores only a whole set, and so has no counts for single sentences.

    A set has one row: its score, and then that of each bootstrap resample. Every system gets the
    same resamples, so stored rows give an interval and a paired test without the function.
    """

    decimals: int = 4
    function: CorpusFunction | None = None  # None where only stored rows are read
    signature: str = ""
    resamples: int = RESAMPLES

    needs_model = True
    is_per_sentence = False

    def statistics(self, outputs: Outputs) -> Statistics:
        """Call the function on the whole set, and on each resample of its lines."""
        assert self.function
        columns = outputs.sources, outputs.hypotheses, first_of_each_line(outputs.references)
        score = self.function(*map(list, columns))
        row = [score]
        for drawn in islice(bootstrap_draws(len(outputs.hypotheses)), self.resamples):
            resample = [[column[line] for line in drawn.tolist()] for column in columns]
            try:
                row.append(self.function(*resample))
            except InputError:  # A resample may lack what the function counts, such as any term.
                row.append(score)
        return Statistics([row], self.signature)

    def score(self, counts: Counts | CountArray) -> float:
        """Return a set's score, or the mean of the scores of several sets that were pooled."""
        return float(np.mean([row[0] for row in counts]))

    def resampled_scores(self, counts: CountArray, draws: Draws) -> NDArray[np.floating]:
        """Return the stored scores of the resamples."""
        scores: NDArray[np.floating] = counts[:, 1:].mean(axis=0)
        return scores
