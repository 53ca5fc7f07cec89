"""The readers, operations and sinks of the two datasets of `clean`."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ...data.cleaning import passes
from ...data.cleaning.held_out import draw_held_out
from ...data.cleaning.rules import Rules, UserFilter
from ...data.settings import CleanSettings, DataSettings
from ...data.shards import PAIRS, Reason, Tally, to_parquet
from ...data.source import Languages
from ...infra.storage.artifact import Artifact
from ...infra.storage.folder import Entry, Folder
from .reading import read_shard


class SourceInfo(NamedTuple):
    """One of the things that the training text was read from."""

    name: str
    is_synthetic: bool
    tag: str | None
    direction: Languages | None = None  # in a multilingual corpus


def read_pairs(shards: Artifact, name: str, swapped: bool) -> pa.Table:
    rows = read_shard(shards, name)
    if swapped:
        return rows.select(["target", "source", "line"]).rename_columns(PAIRS.names)
    return rows


def read_part(part: int, shards: Artifact, name: str, swapped: bool) -> pa.Table:
    rows = read_pairs(shards, name, swapped)
    return rows.append_column("part", pa.repeat(part, len(rows)))


@dataclass(frozen=True)
class Filter:
    settings: CleanSettings
    sides: Languages
    user_filter: UserFilter | None
    origins: list[SourceInfo]

    def __call__(self, rows: pa.Table) -> pa.Table:
        name, _, tag, direction = self.origins[part := rows["part"][0].as_py()]
        rules = Rules(self.settings, direction or self.sides, self.user_filter)
        rows = passes.filter_pairs(rows, part, name, rules, tag)
        if direction is None:
            return rows
        codes = [code for origin in self.origins for code in origin.direction or ()]
        commonest = max(direction, key=lambda code: (codes.count(code), code))
        return passes.in_direction(rows, direction, direction.index(commonest))


@dataclass(frozen=True)
class Shuffle:
    """By hash, through the store. Ray's own would hold the corpus in memory, and is slower."""

    scratch: Folder
    partitions: int
    data: DataSettings
    origins: list[SourceInfo]

    def write(self, shard: int, rows: pa.Table) -> tuple[Tally, dict[str, pa.Table]]:
        """What was dropped of this shard, and its candidates for each set that is split off."""
        origin, (kept, tally) = self.origins[rows["part"][0].as_py()], passes.drop_marked(rows)
        self.scratch.write(f"{shard}.arrow", passes.partition(kept, self.partitions), durable=False)
        real = kept.slice(0, 0) if origin.is_synthetic else kept  # a model's text is never scored
        return tally, {n: draw_held_out(real, n, self.data.split_size) for n in self.data.split_off}

    def read(self, shards: list[int], partition: int) -> pa.Table:
        return passes.gather((self.scratch.open(f"{shard}.arrow") for shard in shards), partition)


def write_shard(
    folder: Folder, sets: list[str], shard: int, rows: pa.Table
) -> tuple[dict[str, Entry], Tally, dict[str, int]]:
    """The file, what became of the pairs, and how many of them repeat each held-out set."""
    (kept, tally), name = passes.drop_marked(rows), f"train/{shard:05}.parquet"
    for each in kept["part"].value_counts().to_pylist():
        tally.counts[Reason(each["values"], "kept")] = each["counts"]
    leaks = {each: int(rows[f"repeats {each}"].to_numpy().sum()) for each in sets}
    pairs = kept.select([*PAIRS.names, "part"])
    return {name: folder.write(name, to_parquet(pairs))} if len(pairs) else {}, tally, leaks
