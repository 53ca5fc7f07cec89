"""The Ray Data operations of the `clean` stage, which read, filter, shuffle and write shards."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...data.cleaning import filtering as passes
from ...data.cleaning import trained_on
from ...data.cleaning.alignment.judge import Judge
from ...data.cleaning.dropped import tally_of
from ...data.cleaning.held_out import (
    SPLIT_OFF,
    HeldOut,
    any_among,
    distinct,
    draw_held_out,
    key_columns,
    with_fingerprints,
)
from ...data.cleaning.rules import Rules
from ...data.cleaning.text import Hashes
from ...data.cleaning.trained_on import TRAINED_ON
from ...data.cleaning.user_code import UserCode
from ...data.settings import CleanSettings, DataSettings
from ...data.shards import PAIRS, Reason, Tally, to_parquet
from ...data.source import Languages
from ...infra.storage.artifact import Artifact
from ...infra.storage.folder import Entry, Folder
from .aligning import Slip, mark_misaligned, take_slips
from .reading import read_shard

DROPPED_FOLDER = "dropped/"


class SourceInfo(NamedTuple):
    """A description of one source of training text, for the workers."""

    name: str
    gives_held_out: bool  # whether sets may be split off from it
    tag: str | None
    direction: Languages | None = None  # in a multilingual corpus
    steps: tuple[UserCode, ...] = ()  # those of `clean.steps`, and then its own


def read_pairs(shards: Artifact, name: str, swapped: bool) -> pa.Table:
    """Read one shard of pairs, with source and target exchanged if `swapped`."""
    rows = read_shard(shards, name)
    if swapped:
        return rows.select(["target", "source", "line"]).rename_columns(PAIRS.names)
    return rows


@dataclass(frozen=True)
class TrainingShard:
    """One stored shard of a training source, as it was ingested or as the user's steps left it."""

    part: int  # the number of its source
    artifact: Artifact
    name: str
    swapped: bool = False

    def read(self) -> pa.Table:
        """Read the pairs in the order of their lines, with the columns of `STEPPED` and `part`."""
        rows = read_pairs(self.artifact, self.name, self.swapped)
        if "rule" not in rows.column_names:
            rows = passes.without_steps(rows)
        return rows.append_column("part", pa.repeat(pa.scalar(self.part, pa.int32()), len(rows)))


@dataclass(frozen=True)
class Filter:
    """A dataset operation that normalises a shard's pairs, and marks those that break a rule."""

    settings: CleanSettings
    sides: Languages
    user_filter: UserCode | None
    origins: list[SourceInfo]
    judges: dict[int, Judge] = field(default_factory=dict)  # of alignment, by the source's number

    def __call__(self, rows: pa.Table) -> pa.Table:
        part = rows["part"][0].as_py()
        origin = self.origins[part]
        rules = Rules(self.settings, origin.direction or self.sides, self.user_filter)
        rows = passes.filter_pairs(rows, origin.name, rules)
        if part in self.judges:
            rows = mark_misaligned(rows, self.judges[part])
        if origin.tag:
            rows = passes.with_tag(rows, origin.tag)
        if origin.direction:
            rows = passes.in_direction(rows, origin.direction)
        return rows


class FilteredShard(NamedTuple):
    """What the first pass made of one shard."""

    files: dict[str, Entry]  # with its dropped pairs
    dropped: Tally
    slips: list[Slip]
    candidates: dict[str, pa.Table]  # for each set that is split off, if its source may give any
    offered: int  # how many of its pairs could be split off, were it not for a parent model


@dataclass(frozen=True)
class Shuffle:
    """A shuffle of pairs into partitions by their hash, through scratch files in the store.

    Ray's own shuffle would hold the corpus in memory, and is slower.
    """

    folder: Folder  # of the cleaned corpus
    partitions: int
    data: DataSettings
    origins: list[SourceInfo]
    ancestry: Artifact | None  # with what a parent model and its ancestors were trained on

    @property
    def scratch(self) -> Folder:
        """The folder of the scratch files."""
        return self.folder / "scratch"

    def write(self, shard: int, rows: pa.Table) -> FilteredShard:
        """Write a shard's unmarked pairs to a scratch file by partition, and keep the others."""
        origin = self.origins[rows["part"][0].as_py()]
        rows, slips = take_slips(rows)
        kept, marked = passes.split_marked(rows)
        self.scratch.write(f"{shard}.arrow", passes.partition(kept, self.partitions), durable=False)
        files = _write_dropped(self.folder, f"filtered-{shard:05}", marked)
        if not (self.data.split_off and origin.gives_held_out):
            return FilteredShard(files, tally_of(marked), slips, {}, 0)
        unseen = with_fingerprints(self._unseen(kept), self._pivot_side(origin.direction))
        candidates = {
            name: draw_held_out(unseen, name, self.data.split_size) for name in self.data.split_off
        }
        return FilteredShard(files, tally_of(marked), slips, candidates, len(kept))

    def read(self, shards: list[int], partition: int) -> pa.Table:
        """Read one partition's rows from the scratch files of all these shards."""
        return passes.gather((self.scratch.open(f"{shard}.arrow") for shard in shards), partition)

    def _unseen(self, rows: pa.Table) -> pa.Table:
        """Return the pairs of which no ancestor of the model was trained on either side."""
        if self.ancestry is None:
            return rows
        with self.ancestry.on_disk(TRAINED_ON) as path:
            return rows.filter(~any_among(key_columns(rows), trained_on.open_keys(path)))

    def _pivot_side(self, direction: Languages | None) -> str:
        """Return the side that decides what is split off, "source" or "target".

        In a multilingual corpus it is the side whose language more of the sources have, so that
        all directions hold out the same sentences.
        """
        if direction is None:
            return "source"
        givers = [origin for origin in self.origins if origin.gives_held_out]
        codes = [code for origin in givers for code in origin.direction or ()]
        commonest = max(direction, key=lambda code: (codes.count(code), code))
        return Languages._fields[direction.index(commonest)]


class WrittenShard(NamedTuple):
    """What the second pass made of one partition."""

    files: dict[str, Entry]  # with its training pairs and its dropped pairs
    tally: Tally  # of both
    leaks: dict[str, int]  # how many of its pairs repeat each held-out set
    repeated: dict[str, Hashes]  # the leak keys of each set that they repeat


def write_shard(
    shuffle: Shuffle, held_out: dict[str, HeldOut], shard: int, rows: pa.Table
) -> WrittenShard:
    """Write a deduplicated partition's training pairs, their leak keys, and its dropped pairs."""
    kept, marked = passes.split_marked(rows)
    tally = tally_of(marked)
    for part_count in kept["part"].value_counts().to_pylist():
        tally.counts[Reason(part_count["values"], "kept")] = part_count["counts"]
    dropped = marked.filter(pc.not_equal(marked["rule"], SPLIT_OFF))
    files = _write_dropped(shuffle.folder, f"repeated-{shard:05}", dropped)
    if len(kept):
        file_name = f"train/{shard:05}.parquet"
        pairs = kept.select([*PAIRS.names, "part"])
        files[file_name] = shuffle.folder.write(file_name, to_parquet(pairs))
    shuffle.scratch.write(f"{shard}.keys", trained_on.as_bytes(key_columns(kept)), durable=False)

    leaks = {}
    repeated = {}
    for name, held_out_set in held_out.items():
        repeating = rows.filter(rows[f"repeats {name}"])
        leaks[name] = len(repeating)
        set_keys = distinct(held_out_set.keys)
        repeated[name] = set_keys[any_among(set_keys[None], distinct(key_columns(repeating)))]
    return WrittenShard(files, tally, leaks, repeated)


def _write_dropped(folder: Folder, stem: str, dropped: pa.Table) -> dict[str, Entry]:
    """Write dropped pairs into a file, if there are any, and return its entry by its name."""
    name = f"{DROPPED_FOLDER}{stem}.parquet"
    return {name: folder.write(name, to_parquet(dropped))} if len(dropped) else {}
