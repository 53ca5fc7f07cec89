"""Validation and test sets: those that are given, and those that are split off.

A split-off set is the source sentences with the lowest fingerprints, even ones for `valid` and odd
ones for `test`. As a corpus grows, that bar can only fall, so no sentence that an earlier model
was trained on ever moves into a set.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ... import InputError
from ..shards import sides
from ..source import Languages, Roles
from .text import NO_KEY, Hashes, Mask, fingerprints, leak_keys

PARITY = {"valid": 0, "test": 1}
CEILING = 2**64 // 10  # with the parity, a twentieth of all sentences at most
FEWEST_TO_SPLIT = 20
SPLIT_OFF = "split_off"  # This marks a pair like a rule, but the pair does not count as dropped.
# The columns with the leak keys of a pair's sides, and with those from before the user's steps.
KEYS = ("source_key", "target_key")
ORIGINAL_KEYS = ("original_source_key", "original_target_key")


def keys_of(sources: Sequence[str], targets: Sequence[str], roles: Languages) -> list[Hashes]:
    """Return the leak keys of the sources and of the targets. A label or a summary has none."""
    if isinstance(roles, Roles):
        return [leak_keys(sources), np.full(len(targets), NO_KEY, dtype=np.uint64)]
    return [leak_keys(sources), leak_keys(targets)]


def key_columns(rows: pa.Table) -> Hashes:
    """Return all leak keys of filtered pairs, as an array (columns, pairs)."""
    return np.stack([rows[name].to_numpy() for name in (*KEYS, *ORIGINAL_KEYS)])


def distinct(keys: Hashes) -> Hashes:
    """Return the distinct leak keys of an array of any shape, in ascending order."""
    ordered = np.sort(keys[keys != NO_KEY])  # Sorting is many times faster than `np.unique`.
    is_first = np.ones(len(ordered), dtype=bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def any_among(keys: Hashes, known: Hashes) -> Mask:
    """Return for each pair whether one of its keys, (columns, pairs), is in the sorted `known`."""
    if not len(known):
        return np.zeros(keys.shape[1], dtype=bool)
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.asarray((known[places] == keys).any(axis=0))


@dataclass(frozen=True)
class HeldOut:
    """The hashes of a validation or test set, by which its sentences are kept out of training."""

    keys: Hashes  # (columns, pairs)
    # If the set was split off: the hash of each training pair that it was made of, and the part
    # and line of that pair.
    taken: dict[int, tuple[int, int]]

    @classmethod
    def given(cls, tables: Iterable[pa.Table], roles: Languages) -> Self:
        """Hash a set that has files of its own, and a table for each of its directions."""
        sources, targets = sides(pa.concat_tables(tables))
        return cls(np.stack(keys_of(sources, targets, roles)), {})

    @classmethod
    def split_off(cls, tables: Iterable[pa.Table]) -> Self:
        """Collect the hashes of a set that was drawn from filtered pairs, in each direction."""
        rows = pa.concat_tables(tables)
        places = zip(rows["part"].to_pylist(), rows["line"].to_pylist(), strict=True)
        return cls(key_columns(rows), dict(zip(rows["hash"].to_pylist(), places, strict=True)))

    def repeated_in(self, filtered: pa.Table) -> Mask:
        """Return a mask of the filtered pairs that have a sentence of this set, on either side."""
        return any_among(key_columns(filtered), distinct(self.keys))

    def taken_from(self, filtered: pa.Table) -> Mask:
        """Return a mask of the very pairs that this set was made of, and not of their equals."""
        hashes = filtered["hash"].to_numpy()
        parts = filtered["part"].to_numpy()
        lines = filtered["line"].to_numpy()
        wanted = dict(self.taken)
        is_taken = np.zeros(len(filtered), dtype=bool)
        for row in np.flatnonzero(np.isin(hashes, np.array(list(wanted), dtype=np.uint64))):
            if wanted.get(int(hashes[row])) == (parts[row], lines[row]):
                is_taken[row] = True
                del wanted[int(hashes[row])]  # The members of an archive repeat line numbers.
        return is_taken


def with_fingerprints(filtered: pa.Table, side: str = "source") -> pa.Table:
    """Add to filtered pairs the fingerprint of one side, which decides what is split off."""
    return filtered.append_column("fingerprint", pa.array(fingerprints(filtered[side].to_pylist())))


def draw_held_out(candidates: pa.Table, name: str, size: int) -> pa.Table:
    """Select up to `size` pairs for the set `name`, "valid" or "test", by lowest fingerprint.

    Drawing again from what was drawn of each shard gives the set of the whole corpus.
    """
    rows = candidates.filter(candidates["fingerprint"].to_numpy() % 2 == PARITY[name])
    rows = rows.sort_by([(key, "ascending") for key in ("fingerprint", "part", "line")])
    lowest, first_rows = np.unique(rows["fingerprint"].to_numpy(), return_index=True)
    count = np.clip(np.count_nonzero(lowest < CEILING), 1, size)
    return rows.take(first_rows[:count])


def too_small_to_split(pairs: int, names: list[str], unit: str = "pair") -> InputError:
    """Build the error for a corpus that is too small to split the sets `names` off."""
    keys = " and ".join(f"data.{name}" for name in names)
    return InputError(
        f"The training text has {pairs} usable {unit}s, with too few distinct ones to split a set "
        f"off (it takes at least {FEWEST_TO_SPLIT}). Add text, or give {keys}."
    )
