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
from .held_out import HeldOut
from .rules import Rules
from .text import digest, fingerprint, normalize

HASHES = [(name, pa.uint64()) for name in ("hash", "source_print", "target_print")]
FILTERED = pa.schema([*PAIRS, ("part", pa.int32()), *HASHES, ("rule", pa.string())])


def filter_pairs(
    shard: pa.Table, part: int, name: str, rules: Rules, tag: str | None = None
) -> pa.Table:
    """Normalise the pairs of one shard of the file `name`, and mark those that break a rule.

    The tag goes before each source last of all, so that it hides no copy and no leak.
    """
    rows, opening = [], f"{normalize(tag)} " if tag else ""
    keeps_layout, target_can_leak = rules.sides == DOCUMENTS, not isinstance(rules.sides, Roles)
    for raw_source, raw_target, line in zip(*sides(shard), shard["line"].to_pylist(), strict=True):
        source = raw_source if keeps_layout else normalize(raw_source)
        target = normalize(raw_target.partition("\n")[0])  # of several summaries, the first
        prints = fingerprint(source), fingerprint(target) if target_can_leak else 0
        try:
            rule = rules.broken_by(source, target, same=prints[0] == prints[1])
        except InputError as error:
            raise InputError(f"{name}:{line}: {error}") from None
        pair = source if rule else opening + source, target, line
        rows.append((*pair, part, digest(f"{source}\n{target}"), *prints, rule))
    return pa.table(list(zip(*rows, strict=True)) or [[]] * len(FILTERED), schema=FILTERED)


def in_direction(rows: pa.Table, direction: Languages, pivot: int) -> pa.Table:
    """For filtered pairs of a multilingual corpus. Equal pairs of two directions are no duplicates.

    The side `pivot` decides what is split off, so that directions take the same sentences.
    """
    hashes = pa.array(rows["hash"].to_numpy() ^ np.uint64(digest(direction.name)))
    prints = [rows["source_print"], rows["target_print"]][:: -1 if pivot else 1]
    for (name, _), column in zip(HASHES, [hashes, *prints], strict=True):
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows


def drop_marked(rows: pa.Table) -> tuple[pa.Table, Tally]:
    """The rows that break no rule, and a tally of the others."""
    tally, marked = Tally(), rows["rule"].is_valid()
    for row in rows.filter(marked).to_pylist():
        tally.add(row["part"], row["rule"], Pair(row["source"], row["target"], row["line"]))
    return rows.filter(rows["rule"].is_null()).drop_columns("rule"), tally


def partition(rows: pa.Table, partitions: int) -> bytes:
    """An Arrow file with one batch for each partition, so that a partition can be read alone."""
    place = rows["hash"].to_numpy() % np.uint64(partitions)
    batch = pa.record_batch([column.combine_chunks() for column in rows.columns], rows.schema.names)
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(sink, batch.schema, options=options) as file:
        for index in range(partitions):
            file.write_batch(batch.take(np.flatnonzero(place == index)))
    return bytes(sink.getvalue())


def gather(files: Iterable[pa.NativeFile], partition: int) -> pa.Table:
    batches = []
    for file in files:
        with file:
            batches.append(pa.ipc.open_file(file).get_batch(partition))
    return pa.Table.from_batches(batches)


def deduplicate(rows: pa.Table, held_out: dict[str, HeldOut], settings: CleanSettings) -> pa.Table:
    """Mark a partition's duplicates, and what must not be trained on.

    The column `repeats NAME` tells the pairs that repeat a sentence of each held-out set.
    """
    rows = rows.sort_by([(key, "ascending") for key in ("hash", "part", "line")])
    hashes, rules = rows["hash"].to_numpy(), np.full(len(rows), None)
    kept = np.ones(len(rows), dtype=bool)

    def drop(which: np.ndarray, rule: str) -> None:
        rules[which & kept] = rule
        kept[which] = False

    if settings.drop_duplicates:
        drop(np.append(False, hashes[1:] == hashes[:-1])[: len(rows)], "duplicate")
    for each in held_out.values():
        drop(np.isin(hashes, each.taken), "split_off")
    repeats = {name: each.repeated_in(rows) & kept for name, each in held_out.items()}
    for name, which in repeats.items():
        rows = rows.append_column(f"repeats {name}", pa.array(which))
        if settings.drop_leaks or len(held_out[name].taken):
            drop(which, "leak")
    return rows.append_column("rule", pa.array(rules, pa.string()))
