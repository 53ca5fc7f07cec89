"""The Ray Data operations of the `clean` stage, which read, filter, shuffle and write shards."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ...data.cleaning import filtering as passes
from ...data.cleaning.held_out import draw_held_out
from ...data.cleaning.rules import Rules, UserFilter
from ...data.settings import CleanSettings, DataSettings
from ...data.shards import PAIRS, Reason, Tally, to_parquet
from ...data.source import Languages
from ...infra.storage.artifact import Artifact
from ...infra.storage.folder import Entry, Folder
from .reading import read_shard


class SourceInfo(NamedTuple):
    """A description of one source of training text: its name, its tag and its direction."""

    name: str
    is_synthetic: bool
    tag: str | None
    direction: Languages | None = None  # in a multilingual corpus


def read_pairs(shards: Artifact, name: str, swapped: bool) -> pa.Table:
    """Read one shard of pairs, with source and target exchanged if `swapped`."""
    rows = read_shard(shards, name)
    if swapped:
        return rows.select(["target", "source", "line"]).rename_columns(PAIRS.names)
    return rows


def read_part(part: int, shards: Artifact, name: str, swapped: bool) -> pa.Table:
    """Read one shard of pairs, and add a column `part` with the number of their source."""
    rows = read_pairs(shards, name, swapped)
    return rows.append_column("part", pa.repeat(part, len(rows)))


@dataclass(frozen=True)
class Filter:
    """A dataset operation that normalises a shard's pairs, and marks those that break a rule."""

    settings: CleanSettings
    sides: Languages
    user_filter: UserFilter | None
    origins: list[SourceInfo]

    def __call__(self, rows: pa.Table) -> pa.Table:
        part = rows["part"][0].as_py()
        origin = self.origins[part]
        rules = Rules(self.settings, origin.direction or self.sides, self.user_filter)
        rows = passes.filter_pairs(rows, part, origin.name, rules, origin.tag)
        if origin.direction is None:
            return rows
        return passes.in_direction(rows, origin.direction, self._pivot_side(origin.direction))

    def _pivot_side(self, direction: Languages) -> int:
        """Return the side of a direction, 0 or 1, whose language more of the sources have."""
        codes = [code for origin in self.origins for code in origin.direction or ()]
        commonest = max(direction, key=lambda code: (codes.count(code), code))
        return direction.index(commonest)


@dataclass(frozen=True)
class Shuffle:
    """A shuffle of pairs into partitions by their hash, through scratch files in the store.

    Ray's own shuffle would hold the corpus in memory, and is slower.
    """

    scratch: Folder
    partitions: int
    data: DataSettings
    origins: list[SourceInfo]

    def write(self, shard: int, rows: pa.Table) -> tuple[Tally, dict[str, pa.Table]]:
        """Write a shard's unmarked pairs to a scratch file, partitioned by hash.

        Returns a tally of the dropped pairs, and the shard's candidates for each split-off set.
        """
        origin = self.origins[rows["part"][0].as_py()]
        kept, tally = passes.drop_marked(rows)
        self.scratch.write(f"{shard}.arrow", passes.partition(kept, self.partitions), durable=False)
        real = kept.slice(0, 0) if origin.is_synthetic else kept  # A model's text is never scored.
        candidates = {
            name: draw_held_out(real, name, self.data.split_size) for name in self.data.split_off
        }
        return tally, candidates

    def read(self, shards: list[int], partition: int) -> pa.Table:
        """Read one partition's rows from the scratch files of all these shards."""
        return passes.gather((self.scratch.open(f"{shard}.arrow") for shard in shards), partition)


def write_shard(
    folder: Folder, sets: list[str], shard: int, rows: pa.Table
) -> tuple[dict[str, Entry], Tally, dict[str, int]]:
    """Write the unmarked pairs of a deduplicated partition as a training shard, if there are any.

    Returns the file's entry by its name, a tally of the kept and dropped pairs, and the number of
    pairs that repeat each of the held-out `sets`.
    """
    kept, tally = passes.drop_marked(rows)
    for part_count in kept["part"].value_counts().to_pylist():
        tally.counts[Reason(part_count["values"], "kept")] = part_count["counts"]
    leaks = {name: int(rows[f"repeats {name}"].to_numpy().sum()) for name in sets}
    files = {}
    if len(kept):
        file_name = f"train/{shard:05}.parquet"
        pairs = kept.select([*PAIRS.names, "part"])
        files[file_name] = folder.write(file_name, to_parquet(pairs))
    return files, tally, leaks
