"""Validation and test sets: those that are given, and those that are split off.

A split-off set is the source sentences with the lowest fingerprints, even ones for `valid` and odd
ones for `test`. As a corpus grows, that bar can only fall, so no sentence that an earlier model
was trained on ever moves into a set.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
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
    sources: Hashes  # fingerprints
    targets: Hashes
    taken: Hashes  # the hashes of the training pairs that it was made of, if it was split off

    @classmethod
    def of(cls, pairs: pa.Table) -> Self:
        sources, targets = ([fingerprint(text) for text in side] for side in sides(pairs))
        taken = pairs["hash"].to_pylist() if "hash" in pairs.column_names else []
        return cls(*(np.array(each, dtype=np.uint64) for each in (sources, targets, taken)))

    @classmethod
    def of_directions(cls, sets: Iterable[pa.Table]) -> Self:
        """A sentence that one direction holds out may stand on neither side of any other."""
        sources, targets, taken = map(
            np.concatenate, zip(*(astuple(cls.of(s)) for s in sets), strict=True)
        )
        return cls(both := np.concatenate([sources, targets]), both, taken)

    def repeated_in(self, filtered: pa.Table) -> NDArray[np.bool_]:
        in_sources = np.isin(filtered["source_print"].to_numpy(), self.sources)
        return in_sources | np.isin(filtered["target_print"].to_numpy(), self.targets)


def draw_held_out(filtered: pa.Table, name: str, size: int) -> pa.Table:
    """The set `name` of these pairs. Taking it of each shard's set gives the whole corpus's."""
    rows = filtered.filter(filtered["source_print"].to_numpy() % 2 == PARITY[name])
    rows = rows.sort_by([(key, "ascending") for key in ("source_print", "part", "line")])
    prints, first = np.unique(rows["source_print"].to_numpy(), return_index=True)
    return rows.take(first[: np.clip(np.count_nonzero(prints < CEILING), 1, size)])


def too_small_to_split(pairs: int, names: list[str], unit: str = "pair") -> InputError:
    keys = " and ".join(f"data.{name}" for name in names)
    return InputError(
        f"The training text has {pairs} usable {unit}s, with too few distinct ones to split a set "
        f"off (it takes at least {FEWEST_TO_SPLIT}). Add text, or give {keys}."
    )


def without_fingerprints(pairs: pa.Table) -> pa.Table:
    return pairs.select(PAIRS.names)
