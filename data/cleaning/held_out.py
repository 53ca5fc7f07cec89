"""Validation and test sets: those that are given, and those that are split off.

A split-off set is the source sentences with the lowest fingerprints, even ones for `valid` and odd
ones for `test`. As a corpus grows, that bar can only fall, so no sentence that an earlier model
was trained on ever moves into a set.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ... import InputError
from ..shards import PAIRS, sides
from .text import fingerprint

Hashes = NDArray[np.uint64]
PARITY = {"valid": 0, "test": 1}
CEILING = 2**64 // 10  # with the parity, a twentieth of all sentences at most
FEWEST_TO_SPLIT = 20


@dataclass(frozen=True)
class HeldOut:
    """The hashes of a validation or test set, by which its sentences are kept out of training."""

    sources: Hashes  # fingerprints
    targets: Hashes
    taken: Hashes  # the hashes of the training pairs that it was made of, if it was split off

    @classmethod
    def of(cls, pairs: pa.Table) -> Self:
        """Compute the fingerprints of a held-out set's pairs."""
        sources, targets = sides(pairs)
        taken = pairs["hash"].to_pylist() if "hash" in pairs.column_names else []
        return cls(_fingerprints(sources), _fingerprints(targets), np.array(taken, dtype=np.uint64))

    @classmethod
    def of_directions(cls, sets: Iterable[pa.Table]) -> Self:
        """Pool the fingerprints of a multilingual set, which has a table for each direction.

        A sentence that one direction holds out may stand on neither side of any other.
        """
        directions = [cls.of(pairs) for pairs in sets]
        sources = [direction.sources for direction in directions]
        targets = [direction.targets for direction in directions]
        both_sides = np.concatenate([*sources, *targets])
        taken = np.concatenate([direction.taken for direction in directions])
        return cls(both_sides, both_sides, taken)

    def repeated_in(self, filtered: pa.Table) -> NDArray[np.bool_]:
        """Return a mask of the filtered pairs that share their source or target with this set."""
        in_sources = np.isin(filtered["source_print"].to_numpy(), self.sources)
        return in_sources | np.isin(filtered["target_print"].to_numpy(), self.targets)


def _fingerprints(texts: Iterable[str]) -> Hashes:
    """Return the fingerprint of each text, as an array."""
    return np.array([fingerprint(text) for text in texts], dtype=np.uint64)


def draw_held_out(filtered: pa.Table, name: str, size: int) -> pa.Table:
    """Select up to `size` pairs for the set `name`, "valid" or "test", by lowest fingerprint.

    Drawing again from what was drawn of each shard gives the set of the whole corpus.
    """
    rows = filtered.filter(filtered["source_print"].to_numpy() % 2 == PARITY[name])
    rows = rows.sort_by([(key, "ascending") for key in ("source_print", "part", "line")])
    fingerprints, first_rows = np.unique(rows["source_print"].to_numpy(), return_index=True)
    count = np.clip(np.count_nonzero(fingerprints < CEILING), 1, size)
    return rows.take(first_rows[:count])


def too_small_to_split(pairs: int, names: list[str], unit: str = "pair") -> InputError:
    """Build the error for a corpus that is too small to split the sets `names` off."""
    keys = " and ".join(f"data.{name}" for name in names)
    return InputError(
        f"The training text has {pairs} usable {unit}s, with too few distinct ones to split a set "
        f"off (it takes at least {FEWEST_TO_SPLIT}). Add text, or give {keys}."
    )


def without_fingerprints(pairs: pa.Table) -> pa.Table:
    """Return the pairs with only their source, target and line columns."""
    return pairs.select(PAIRS.names)
