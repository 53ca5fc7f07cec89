"""What Ray's workers do for the rule `misaligned`: sample shards, learn, and mark pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.cleaning.alignment.inspection import refuse_slips
from ...data.cleaning.alignment.judge import (
    MOST_TO_CALIBRATE,
    Judge,
    Sample,
    learn_judges,
    learn_lexicon,
)
from ...data.cleaning.alignment.words import BagPairs, Integers
from ...data.cleaning.filtering import normal_sides
from ...data.cleaning.rules import MISALIGNED, is_unmarked, mark
from ...data.shards import sides
from ...data.source import Languages

SLIP_END = "slip_end"  # the column that has, in a slip's first row, the slip's last line
BYTES_OF_A_PAIR = 400  # Of longer pairs, fewer are sampled.


class Slip(NamedTuple):
    """A stretch of a source in which each line stands beside another line's translation."""

    part: int
    first_line: int
    last_line: int


@dataclass(frozen=True)
class Sampler:
    """A dataset sink that returns the words of an even sample of a shard's pairs."""

    sides: Languages
    sizes: dict[int, int]  # of the sources in pairs, by their numbers
    quotas: dict[int, float]  # the number of pairs to take from each

    def __call__(self, shard: int, rows: pa.Table) -> Sample:
        part = rows["part"][0].as_py()
        rate = self.quotas[part] / self.sizes[part]
        if rate < 1:
            text_bytes = rows["source"].nbytes + rows["target"].nbytes
            rate *= min(1, BYTES_OF_A_PAIR * len(rows) / text_bytes)
        rows = rows.filter(is_unmarked(rows))
        # Multiples of the golden ratio fall evenly between whole numbers, with no period.
        lots = rows["line"].to_numpy() * ((5**0.5 - 1) / 2) % 1
        drawn = np.flatnonzero(lots < rate)

        before = np.flatnonzero(lots[:-1] < min(rate, MOST_TO_CALIBRATE / self.sizes[part]))
        targets = rows["target"]
        before = before[pc.not_equal(targets.take(before), targets.take(before + 1)).to_numpy()]
        return Sample(self._words(rows, drawn, drawn), self._words(rows, before, before + 1))

    def _words(self, rows: pa.Table, source_rows: Integers, target_rows: Integers) -> BagPairs:
        """Return the words of the sources in some rows, beside those of the targets in others."""
        sources = rows["source"].take(source_rows).to_pylist()
        targets = rows["target"].take(target_rows).to_pylist()
        return BagPairs.of(*normal_sides(sources, targets, self.sides))


class GivenText(NamedTuple):
    """One file, or pair of files, of a validation or test set."""

    name: str
    readers: list[Callable[[], pa.Table]]  # of its shards


@dataclass(frozen=True)
class Learning:
    """A task that learns a lexicon for one direction, and a judge for each of some sources."""

    samples: dict[int, Sample]  # of the sources to judge, by their numbers
    further: Sequence[Sample]  # samples that only the lexicon learns from
    given: Sequence[GivenText] = ()  # texts that are refused if they slip

    def __call__(self) -> dict[int, Judge]:
        samples = list(self.samples.values())
        lexicon = learn_lexicon([*samples, *self.further])
        for text in self.given:
            for read in text.readers:
                refuse_slips(text.name, read(), lexicon)
        return dict(zip(self.samples, learn_judges(samples, lexicon), strict=True))


def mark_misaligned(rows: pa.Table, judge: Judge) -> pa.Table:
    """Mark the misaligned pairs of a normalised shard, and add a column that tells its slips."""
    verdict = judge(*sides(rows))
    lines = rows["line"].to_numpy()
    slip_ends = np.zeros(len(rows), np.int64)
    for slip in verdict.slips:
        slip_ends[slip[0]] = lines[slip[-1]]
    return mark(rows, verdict.is_misaligned, MISALIGNED).append_column(SLIP_END, [slip_ends])


def take_slips(rows: pa.Table) -> tuple[pa.Table, list[Slip]]:
    """Return a shard without the column that `mark_misaligned` may have added, and its slips."""
    if SLIP_END not in rows.column_names:
        return rows, []
    starts = rows.filter(rows[SLIP_END].to_numpy() > 0).to_pylist()
    slips = [Slip(row["part"], row["line"], row[SLIP_END]) for row in starts]
    return rows.drop_columns(SLIP_END), slips
