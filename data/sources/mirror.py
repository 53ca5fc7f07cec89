"""`data.mirror`: a folder that is searched before anything is downloaded."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from .address import path_of
from .patterns import Matches
from .schemes import local

SHARD_NUMBER = re.compile(r"-(?P<number>\d{1,9})-of-(?P<count>\d{1,9})(?=[^/]*$)")


def copy_of(address: str, mirror: Path | None) -> str | None:
    """Return the path of the mirror's copy of the file at an address, or None if it has none."""
    return next((str(place) for place in _possible_paths(address, mirror) if place.is_file()), None)


def matches_of(pattern: str, mirror: Path | None) -> Matches:
    """Return the mirror's copies of the files that a remote glob would match."""
    for place in _possible_paths(pattern, mirror):
        if copies := local.expand(place):
            return copies
    return {}


def is_every_shard(copies: Matches) -> bool:
    """Return whether names such as train-00000-of-00003.parquet show that no shard is missing."""
    shards: dict[tuple[str, int], set[int]] = defaultdict(set)  # by their name's start and count
    for file in copies.values():
        numbered = SHARD_NUMBER.search(file.location)
        if numbered is None:
            return False
        start_of_name = file.location[: numbered.start()]
        shards[start_of_name, int(numbered["count"])].add(int(numbered["number"]))
    return all(len(numbers) == count for (_, count), numbers in shards.items())


def _possible_paths(address: str, mirror: Path | None) -> Iterator[Path]:
    """Yield the paths in the mirror where an address's copy may be, the longest first."""
    # Names such as test.tgz are common, so a copy under the address's own folders comes first.
    if mirror is not None:
        names = [name for name in path_of(address).split("/")[1:] if name not in ("", "..")]
        for first in range(len(names)):
            yield mirror.joinpath(*names[first:])
