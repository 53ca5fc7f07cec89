"""The two passes over a corpus. Each call sees one shard's worth, whatever the corpus's size.

    filter_pairs:  an ingested shard -> its pairs with their hashes, to be partitioned by hash
    deduplicate:   one partition, gathered from all shards -> the rows of one training shard

Both mark a pair that is to be dropped with its `rule`, and `drop_marked` counts those.
Equal pairs meet in one partition, which is how duplicates are found. Hash order is also a shuffle,
so every training shard is an even sample of all sources.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ... import InputError
from ..readers import Pair
from ..settings import CleanSettings
from ..shards import PAIRS, Tally, sides
from ..source import DOCUMENTS, Languages, Roles
from ..text.normalization import tidy
from .held_out import HeldOut
from .rules import Rules
from .text import digest, fingerprint

HASHES = [(name, pa.uint64()) for name in ("hash", "source_print", "target_print")]
FILTERED = pa.schema([*PAIRS, ("part", pa.int32()), *HASHES, ("rule", pa.string())])


def filter_pairs(
    shard: pa.Table, part: int, name: str, rules: Rules, tag: str | None = None
) -> pa.Table:
    """Normalise the pairs of one shard of the file `name`, and mark those that break a rule.

    The tag goes before each source last of all, so that it hides no copy and no leak.
    """
    prefix = f"{tidy(tag)} " if tag else ""
    keeps_layout = rules.sides == DOCUMENTS
    target_can_leak = not isinstance(rules.sides, Roles)
    rows = []
    for raw_source, raw_target, line in zip(*sides(shard), shard["line"].to_pylist(), strict=True):
        source = raw_source if keeps_layout else tidy(raw_source)
        target = tidy(raw_target.partition("\n")[0])  # the first, of several summaries
        source_print = fingerprint(source)
        target_print = fingerprint(target) if target_can_leak else 0
        try:
            rule = rules.broken_by(source, target, same=source_print == target_print)
        except InputError as error:
            raise InputError(f"{name}:{line}: {error}") from None
        pair_hash = digest(f"{source}\n{target}")
        if not rule:
            source = prefix + source
        rows.append((source, target, line, part, pair_hash, source_print, target_print, rule))
    columns = list(zip(*rows, strict=True)) if rows else [()] * len(FILTERED)
    return pa.table(columns, schema=FILTERED)


def in_direction(rows: pa.Table, direction: Languages, pivot: int) -> pa.Table:
    """Adapt the hashes of filtered pairs to their direction in a multilingual corpus.

    The direction is mixed into each pair's hash, so equal pairs of two directions are no
    duplicates. The fingerprint of the side `pivot`, 0 or 1, takes the source's place. It decides
    what is split off, so that all directions hold out the same sentences.
    """
    hashes = pa.array(rows["hash"].to_numpy() ^ np.uint64(digest(direction.name)))
    fingerprints = [rows["source_print"], rows["target_print"]]
    if pivot:
        fingerprints.reverse()
    for (name, _), column in zip(HASHES, [hashes, *fingerprints], strict=True):
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows


def drop_marked(rows: pa.Table) -> tuple[pa.Table, Tally]:
    """Return the rows that are marked with no rule, and a tally of those that were dropped."""
    tally = Tally()
    for row in rows.filter(rows["rule"].is_valid()).to_pylist():
        tally.add(row["part"], row["rule"], Pair(row["source"], row["target"], row["line"]))
    return rows.filter(rows["rule"].is_null()).drop_columns("rule"), tally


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
    """Mark in a `rule` column a partition's duplicates, split-off pairs and leaks of held-out text.

    The column `repeats NAME` tells the pairs that repeat a sentence of each held-out set.
    """
    rows = rows.sort_by([(key, "ascending") for key in ("hash", "part", "line")])
    hashes = rows["hash"].to_numpy()
    rules = np.full(len(rows), None)
    kept = np.ones(len(rows), dtype=bool)

    def drop(mask: np.ndarray, rule: str) -> None:
        """Mark these rows with the rule, unless an earlier rule has taken them."""
        rules[mask & kept] = rule
        kept[mask] = False

    if settings.drop_duplicates:
        equals_previous = np.zeros(len(rows), dtype=bool)
        equals_previous[1:] = hashes[1:] == hashes[:-1]
        drop(equals_previous, "duplicate")
    for held_out_set in held_out.values():
        drop(np.isin(hashes, held_out_set.taken), "split_off")
    # All masks are made before any leak is dropped, so a pair counts for every set that it repeats.
    repeats = {name: held_out[name].repeated_in(rows) & kept for name in held_out}
    for name, mask in repeats.items():
        rows = rows.append_column(f"repeats {name}", pa.array(mask))
        was_split_off = len(held_out[name].taken) > 0
        if settings.drop_leaks or was_split_off:
            drop(mask, "leak")
    return rows.append_column("rule", pa.array(rules, pa.string()))
