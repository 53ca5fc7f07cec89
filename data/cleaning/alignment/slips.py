"""Finding where the lines of a file slip, so that each source stands beside another's target.

A stretch of pairs that score badly is suspect. It has slipped if its sources go well with the
targets some lines away. Lengths alone show that in a few dozen lines, so no lexicon is needed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import mode
from typing import Self

import numpy as np

from ..stretches import stretches
from .scorer import log_lengths
from .words import Floats, Integers

# Scores the sources in some rows beside the targets in others, as log-likelihood ratios.
Score = Callable[[Integers, Integers], Floats]

FURTHEST = 100  # lines by which a slip is looked for
WINDOW = 40  # lines that are taken to slip equally far
MARGIN = 200  # lines around a proven slip in which its ends are looked for, at least
FRINGE = 2  # lines beyond each end of a slip that go with it
LEAST_GAIN = 0.1  # evidence that a pair must give on average, to lengthen a slip
ENOUGH = 10.0  # evidence, as a log-likelihood ratio, for a stretch to be suspect
MOST_FROM_A_PAIR = 3.0  # evidence
LEAST_NOISE = 0.05  # the share of pairs that may score badly in any stretch
LENGTH_CORRELATION = 0.9  # between texts and their translations


@dataclass(frozen=True)
class LengthScore:
    """A `Score` that knows only the lengths of a file's texts, in the manner of Gale and Church."""

    sources: Floats  # as standard scores
    targets: Floats

    @classmethod
    def of(cls, source_lengths: Integers, target_lengths: Integers) -> Self:
        """Standardise each side's lengths, which needs no pair to be aligned."""
        sides = [log_lengths(source_lengths), log_lengths(target_lengths)]
        return cls(*((side - side.mean()) / max(side.std(), 0.05) for side in sides))

    def __call__(self, rows: Integers, target_rows: Integers) -> Floats:
        targets = self.targets[target_rows]
        residuals = targets - LENGTH_CORRELATION * self.sources[rows]
        variance = 1 - LENGTH_CORRELATION**2
        return np.asarray((targets**2 - residuals**2 / variance - np.log(variance)) / 2)


@dataclass(frozen=True)
class SlipSearch:
    """The search for slips among consecutive pairs."""

    by_length: LengthScore
    score: Score  # the best that there is, which may be `by_length`
    scores: Floats  # of the pairs as they stand
    noise: float  # the share of misaligned pairs

    def slips(self) -> list[range]:
        """Return the stretches of rows that slip, in order."""
        has_slipped = np.zeros(len(self.scores), bool)
        for suspect in stretches((-self._evidence(self.scores)).tolist(), ENOUGH):
            rows = np.arange(suspect.start, suspect.stop)
            if has_slipped[rows].all():
                continue
            for run, offset in self._proven_runs(rows):
                if not has_slipped[run].all():
                    has_slipped[run] = True
                    has_slipped[self._whole_extent(run, offset)] = True
            if has_slipped[rows].mean() >= 0.5:  # The rest slips by offsets that change too often.
                has_slipped[rows] = True
        # At each end stand the lines that were split or joined, which are partly right.
        has_slipped = np.convolve(has_slipped, np.ones(2 * FRINGE + 1))[FRINGE:-FRINGE] > 0
        edges = np.flatnonzero(np.diff(has_slipped, prepend=False, append=False))
        return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]

    def _proven_runs(self, rows: Integers) -> Iterator[tuple[Integers, int]]:
        """Yield each run of these rows whose sources go with other targets, and its offset."""
        trials = [
            (np.full(len(rows), 1), 2),
            (np.full(len(rows), -1), 2),
            (_likeliest_offsets(rows, self.by_length), FURTHEST**2),
        ]
        # The other target must fit better than chance, and better than the pair's own.
        to_beat = self._evidence(self.scores[rows]).clip(0)
        for offsets, choices in trials:
            gains = self._evidence_at(rows, offsets) - to_beat
            # The more places and offsets are tried, the more evidence chance can give.
            for run in stretches(gains.tolist(), ENOUGH + np.log(len(rows) * choices)):
                yield rows[run], mode(offsets[run].tolist())

    def _whole_extent(self, proven: Integers, offset: int) -> Integers:
        """Return the rows around a proven run in which this offset fits better than none."""
        margin = max(MARGIN, len(proven))
        rows = np.arange(max(0, proven[0] - margin), min(len(self.scores), proven[-1] + margin))
        gains = self._evidence_at(rows, offset) - self._evidence(self.scores[rows])
        runs = [rows[run] for run in stretches((gains - LEAST_GAIN).tolist(), ENOUGH)]
        return np.concatenate([proven, *(run for run in runs if np.isin(run, proven).any())])

    def _evidence_at(self, rows: Integers, offsets: Integers | int) -> Floats:
        """Return the evidence that the sources in these rows go with the targets so far away."""
        return self._evidence(self.score(rows, (rows + offsets).clip(0, len(self.scores) - 1)))

    def _evidence(self, scores: Floats) -> Floats:
        """Return what each score says of the stretch around its pair, which is never much."""
        noise = max(self.noise, LEAST_NOISE)
        tempered = np.logaddexp(np.log(noise), np.log1p(-noise) + scores)
        return np.asarray(np.minimum(tempered, MOST_FROM_A_PAIR))


def _likeliest_offsets(rows: Integers, by_length: LengthScore) -> Integers:
    """Return for each row the offset of the targets whose lengths best fit the rows around it."""
    offsets = np.array([offset for offset in range(-FURTHEST, FURTHEST + 1) if offset])
    likeliest = []
    for window in np.array_split(rows, max(1, len(rows) // WINDOW)):
        target_rows = (window + offsets[:, None]).clip(0, len(by_length.targets) - 1)
        fits = by_length(window, target_rows).clip(-MOST_FROM_A_PAIR, MOST_FROM_A_PAIR)
        likeliest.append(np.full(len(window), offsets[fits.sum(axis=1).argmax()]))
    return np.concatenate(likeliest)
