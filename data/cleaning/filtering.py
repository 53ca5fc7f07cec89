"""The two passes over a corpus. Each call sees one shard's worth, whatever the corpus's size.

    filter_pairs:  an ingested shard -> its pairs with their hashes, to be partitioned by hash
    deduplicate:   one partition, gathered from all shards -> the rows of one training shard

Both mark a pair that is to be dropped with its `rule`, and `split_marked` sets those apart.
Equal pairs meet in one partition, which is how duplicates are found. Hash order is also a shuffle,
so every training shard is an even sample of all sources.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..settings import CleanSettings
from ..shards import PAIRS, sides
from ..source import DOCUMENTS, Languages
from ..text.normalization import tidy
from .dropped import DROPPED
from .held_out import KEYS, ORIGINAL_KEYS, SPLIT_OFF, HeldOut, keys_of
from .rules import Rules, is_unmarked, mark
from .text import NO_KEY, digests

# The columns of a shard after the user's steps. Its pairs are in the order of their lines.
STEPPED = pa.schema([*PAIRS, ("rule", pa.string()), *((key, pa.uint64()) for key in ORIGINAL_KEYS)])


def without_steps(shard: pa.Table) -> pa.Table:
    """Return an ingested shard with the columns that steps would have added, left blank."""
    no_keys = np.full(len(shard), NO_KEY, dtype=np.uint64)
    rules = pa.nulls(len(shard), pa.string())
    return pa.table([*shard.select(PAIRS.names).columns, rules, no_keys, no_keys], schema=STEPPED)


def normal_sides(
    sources: list[str], targets: list[str], roles: Languages
) -> tuple[list[str], list[str]]:
    """Return both sides as they are trained on. A document keeps its layout."""
    if roles != DOCUMENTS:
        sources = list(map(tidy, sources))
    first_targets = (target.partition("\n")[0] for target in targets)  # of several summaries
    return sources, list(map(tidy, first_targets))


def filter_pairs(shard: pa.Table, file: str, rules: Rules) -> pa.Table:
    """Normalise and hash the pairs of one shard of `file`, and mark those that break a rule."""
    sources, targets = normal_sides(*sides(shard), rules.sides)
    rows = _with_column(shard, "source", pa.array(sources, pa.string()))
    rows = _with_column(rows, "target", pa.array(targets, pa.string()))
    hashes = digests(f"{source}\n{target}" for source, target in zip(sources, targets, strict=True))
    rows = rows.append_column("hash", pa.array(hashes))
    for name, keys in zip(KEYS, keys_of(sources, targets, rules.sides), strict=True):
        rows = rows.append_column(name, pa.array(keys))
    return rules.apply(rows, file)


def with_tag(rows: pa.Table, tag: str) -> pa.Table:
    """Put a tag before each unmarked source. It comes last of all, so it hides no copy or leak."""
    tagged = pc.binary_join_element_wise(tidy(tag), rows["source"], " ")
    return _with_column(rows, "source", pc.if_else(is_unmarked(rows), tagged, rows["source"]))


def in_direction(rows: pa.Table, direction: Languages) -> pa.Table:
    """Mix a direction into each pair's hash, so equal pairs of two directions are no duplicates."""
    hashes = rows["hash"].to_numpy() ^ digests([direction.name])
    return _with_column(rows, "hash", pa.array(hashes))


def _with_column(rows: pa.Table, name: str, column: pa.Array) -> pa.Table:
    """Return the rows with one column replaced."""
    return rows.set_column(rows.column_names.index(name), name, column)


def split_marked(rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the rows that have no rule, and the others in the order of their files and lines."""
    marked = rows.select(DROPPED.names).filter(rows["rule"].is_valid())
    in_order = marked.sort_by([("part", "ascending"), ("line", "ascending")])
    return rows.filter(rows["rule"].is_null()).drop_columns("rule"), in_order


def partition(rows: pa.Table, partitions: int) -> bytes:
    """Split the rows by hash, and serialize them as an Arrow file with a batch per partition.

    One partition can then be read without the others.
    """
    partition_of_row = rows["hash"].to_numpy() % np.uint64(partitions)
    batch = pa.record_batch([column.combine_chunks() for column in rows.columns], rows.schema.names)
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(sink, batch.schema, options=options) as file:
        for index in range(partitions):
            file.write_batch(batch.take(np.flatnonzero(partition_of_row == index)))
    return bytes(sink.getvalue())


def gather(files: Iterable[pa.NativeFile], partition: int) -> pa.Table:
    """Read one partition from each of these Arrow files into a table, and close the files."""
    batches = []
    for file in files:
        with file:
            batches.append(pa.ipc.open_file(file).get_batch(partition))
    return pa.Table.from_batches(batches)


def deduplicate(rows: pa.Table, held_out: dict[str, HeldOut], settings: CleanSettings) -> pa.Table:
    """Mark in a `rule` column a partition's split-off pairs, duplicates and leaks of held-out text.

    The column `repeats NAME` tells the pairs that repeat a sentence of each held-out set.
    """
    rows = rows.sort_by([(key, "ascending") for key in ("hash", "part", "line")])
    rows = rows.append_column("rule", pa.nulls(len(rows), pa.string()))
    for held_out_set in held_out.values():
        rows = mark(rows, held_out_set.taken_from(rows), SPLIT_OFF)
    if settings.drop_duplicates:
        hashes = rows["hash"].to_numpy()
        is_duplicate = np.isin(hashes, hashes[~is_unmarked(rows)])
        is_duplicate[1:] |= hashes[1:] == hashes[:-1]
        rows = mark(rows, is_duplicate, "duplicate")
    # All masks are made before any leak is dropped, so a pair counts for every set that it repeats.
    repeats = {name: held_out[name].repeated_in(rows) & is_unmarked(rows) for name in held_out}
    for name, mask in repeats.items():
        rows = rows.append_column(f"repeats {name}", pa.array(mask))
        if settings.drop_leaks or held_out[name].taken:
            rows = mark(rows, mask, "leak")
    return rows
