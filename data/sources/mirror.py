"""`data.mirror`: a folder that is searched before anything is downloaded."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from .address import path_of
from .patterns import Matches
from .schemes import local

SHARD_NUMBER = re.compile(r"-(\d{1,9})-of-(\d{1,9})(?=[^/]*$)")


def copy_of(address: str, mirror: Path | None) -> str | None:
    """The mirror's copy of the file at an address, if it has one."""
    return next((str(place) for place in _places(address, mirror) if place.is_file()), None)


def matches_of(pattern: str, mirror: Path | None) -> Matches:
    """The mirror's copies of what a remote glob would match."""
    return next(filter(None, map(local.expand, _places(pattern, mirror))), {})


def is_every_shard(copies: Matches) -> bool:
    """Whether names such as train-00000-of-00003.parquet show that no shard is missing."""
    shards: dict[tuple[str, int], set[int]] = defaultdict(set)  # by their name's start and count
    for file in copies.values():
        numbered = SHARD_NUMBER.search(file.location)
        if numbered is None:
            return False
        shards[file.location[: numbered.start()], int(numbered[2])].add(int(numbered[1]))
    return all(len(numbers) == count for (_, count), numbers in shards.items())


def _places(address: str, mirror: Path | None) -> Iterator[Path]:
    # Names such as test.tgz are common, so a copy under the address's own folders comes first.
    if mirror is not None:
        names = [name for name in path_of(address).split("/")[1:] if name not in ("", "..")]
        for first in range(len(names)):
            yield mirror.joinpath(*names[first:])
