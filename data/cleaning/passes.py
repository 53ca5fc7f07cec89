"""The two passes over a corpus. Each call sees one shard's worth, whatever the corpus's size.

    sift:    one ingested shard -> its good pairs, dealt into buckets by their hash
    settle:  one bucket, gathered from all shards -> one training shard

Equal pairs meet in one bucket, which is how duplicates are found. Hash order is also a shuffle,
so every training shard is an even sample of all sources.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ... import InputError
from ..readers import Pair
from ..settings import CleanSettings
from ..shards import PAIRS, Reason, Tally, sides
from ..source import DOCUMENTS, Roles
from .held_out import HeldOut
from .rules import Rules
from .text import digest, fingerprint, normalize

HASHES = [(name, pa.uint64()) for name in ("hash", "source_print", "target_print")]
SIFTED = pa.schema([*PAIRS, ("part", pa.int32()), *HASHES])


def sift(
    shard: pa.Table, part: int, name: str, rules: Rules, tag: str | None = None
) -> tuple[pa.Table, Tally]:
    """Normalise the pairs of one shard of the file `name`, and drop those that break a rule.

    The tag goes before each source last of all, so that it hides no copy and no leak.
    """
    rows, tally, opening = [], Tally(), f"{normalize(tag)} " if tag else ""
    keeps_layout, target_can_leak = rules.sides == DOCUMENTS, not isinstance(rules.sides, Roles)
    for raw_source, raw_target, line in zip(*sides(shard), shard["line"].to_pylist(), strict=True):
        source = raw_source if keeps_layout else normalize(raw_source)
        target = normalize(raw_target.partition("\n")[0])  # of several summaries, the first
        prints = fingerprint(source), fingerprint(target) if target_can_leak else 0
        try:
            rule = rules.broken_by(source, target, same=prints[0] == prints[1])
        except InputError as error:
            raise InputError(f"{name}:{line}: {error}") from None
        if rule:
            tally.add(part, rule, Pair(source, target, line))
        else:
            pair = opening + source, target, line
            rows.append((*pair, part, digest(f"{source}\n{target}"), *prints))
    columns = list(zip(*rows, strict=True)) or [[]] * len(SIFTED)
    return pa.table(columns, schema=SIFTED), tally


def deal(sifted: pa.Table, buckets: int) -> bytes:
    """An Arrow file with one batch for each bucket, so that a bucket can be read alone."""
    bucket = sifted["hash"].to_numpy() % np.uint64(buckets)
    rows = pa.record_batch([column.combine_chunks() for column in sifted.columns], schema=SIFTED)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, SIFTED, options=pa.ipc.IpcWriteOptions(compression="lz4")) as file:
        for index in range(buckets):
            file.write_batch(rows.take(np.flatnonzero(bucket == index)))
    return bytes(sink.getvalue())


def collect(files: Iterable[pa.NativeFile], bucket: int) -> pa.Table:
    batches = []
    for file in files:
        with file:
            batches.append(pa.ipc.open_file(file).get_batch(bucket))
    return pa.Table.from_batches(batches, SIFTED)


@dataclass(frozen=True)
class Settled:
    pairs: pa.Table  # source, target, line, part
    tally: Tally  # with the rule "kept" for those pairs
    leaks: dict[str, int]  # training pairs that repeat a sentence of each held-out set


def settle(bucket: pa.Table, held_out: dict[str, HeldOut], settings: CleanSettings) -> Settled:
    """Drop a bucket's duplicates, and what must not be trained on."""
    rows = bucket.sort_by([(key, "ascending") for key in ("hash", "part", "line")])
    hashes, tally = rows["hash"].to_numpy(), Tally()
    kept = np.ones(len(rows), dtype=bool)

    def drop(which: np.ndarray, rule: str) -> None:
        for row in rows.filter(which & kept).to_pylist():
            tally.add(row["part"], rule, Pair(row["source"], row["target"], row["line"]))
        kept[which] = False

    if settings.drop_duplicates:
        drop(np.append(False, hashes[1:] == hashes[:-1])[: len(rows)], "duplicate")
    for each in held_out.values():
        drop(np.isin(hashes, each.taken), "split_off")
    repeats = {name: each.repeated_in(rows) & kept for name, each in held_out.items()}
    for name, which in repeats.items():
        if settings.drop_leaks or len(held_out[name].taken):
            drop(which, "leak")

    pairs = rows.filter(kept).select([*PAIRS.names, "part"])
    for part, count in zip(*np.unique(pairs["part"].to_numpy(), return_counts=True), strict=True):
        tally.counts[Reason(int(part), "kept")] = int(count)
    return Settled(pairs, tally, {name: int(which.sum()) for name, which in repeats.items()})
