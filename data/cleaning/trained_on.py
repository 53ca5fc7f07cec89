"""The record of what a model and its ancestors were trained on, which holds none of the text.

It is a file of the distinct leak keys of their sentences: little-endian 64-bit numbers, ascending.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .held_out import distinct
from .text import Hashes

TRAINED_ON = "trained_on.bin"  # in a cleaned corpus, and in a model's folder
KEY_TYPE = np.dtype("<u8")
KEYS_AT_ONCE = 8_000_000


def as_bytes(keys: Hashes) -> bytes:
    """Return the content of a file with the distinct ones of these leak keys."""
    return distinct(keys).astype(KEY_TYPE).tobytes()


def open_keys(path: Path) -> Hashes:
    """Map the keys of a file into memory, so that only those that are looked at are read."""
    count = path.stat().st_size // KEY_TYPE.itemsize
    if not count:
        return np.empty(0, dtype=np.uint64)
    return np.memmap(path, dtype=KEY_TYPE, mode="r", shape=(count,))


def write_union(paths: Sequence[Path], output: BinaryIO) -> None:
    """Write the keys that any of these files has, one range of values after another.

    Hashes are spread evenly, so each range holds about as many, and memory is bounded.
    """
    total = sum(path.stat().st_size for path in paths) // KEY_TYPE.itemsize
    ranges = max(1, math.ceil(total / KEYS_AT_ONCE))
    bounds = np.array([2**64 * number // ranges for number in range(1, ranges)], dtype=np.uint64)
    for number in range(ranges):
        pieces = [_keys_in_range(path, bounds, number) for path in paths]
        output.write(as_bytes(np.concatenate(pieces)))


def _keys_in_range(path: Path, bounds: Hashes, number: int) -> Hashes:
    """Read a file's keys from the range of this number, given the bounds between the ranges."""
    keys = open_keys(path)
    return np.array(np.split(keys, np.searchsorted(keys, bounds))[number])
