"""Shards: the Parquet files, of a bounded size, in which a corpus moves between stages."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from .readers import Pair, Skipped

SHARD_ROWS = 100_000
SHARD_CHARACTERS = 40_000_000
EXAMPLES = 5  # kept for each source and reason
PAIRS = pa.schema({"source": pa.string(), "target": pa.string(), "line": pa.int64()})


def to_parquet(table: pa.Table) -> bytes:
    """Equal tables give equal bytes, so an unchanged split keeps later stages cached."""
    sink = pa.BufferOutputStream()
    pq.write_table(table.combine_chunks(), sink, compression="zstd", use_dictionary=False)
    return bytes(sink.getvalue())


def from_parquet(data: bytes, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def sides(table: pa.Table) -> tuple[list[str], list[str]]:
    return table["source"].to_pylist(), table["target"].to_pylist()


def as_references(targets: Iterable[str]) -> list[list[str]]:
    """One list for each reference. A text has a blank line where it lacks one."""
    own = [target.split("\n") for target in targets]
    return [list(reference) for reference in zip_longest(*own, fillvalue="")]


def table_of(pairs: Iterable[Pair]) -> pa.Table:
    columns = list(zip(*pairs, strict=True)) or [(), (), ()]
    return pa.table(columns, schema=PAIRS)


class Reason(NamedTuple):
    part: int  # which of the things read, in the recipe's order
    rule: str


@dataclass
class Tally:
    """What became of the pairs: counts by part and rule, each with its first few examples."""

    counts: Counter[Reason] = field(default_factory=Counter)
    examples: dict[Reason, list[Pair]] = field(default_factory=lambda: defaultdict(list))

    def add(self, part: int, rule: str, pair: Pair) -> None:
        reason = Reason(part, rule)
        self.counts[reason] += 1
        if len(self.examples[reason]) < EXAMPLES:
            self.examples[reason].append(Pair(pair.source[:200], pair.target[:200], pair.line))

    def merge(self, other: "Tally") -> None:
        self.counts += other.counts
        for reason, pairs in other.examples.items():
            both = sorted(self.examples[reason] + pairs, key=lambda pair: pair.line)
            self.examples[reason] = both[:EXAMPLES]

    def rows(self) -> list[dict[str, Any]]:
        return [
            reason._asdict()
            | {"count": count, "examples": [p._asdict() for p in self.examples.get(reason, [])]}
            for reason, count in sorted(self.counts.items())
        ]


def cut_into_shards(items: Iterable[Pair | Skipped], skipped: Tally) -> Iterator[pa.Table]:
    pairs: list[Pair] = []
    characters = 0
    for item in items:
        if isinstance(item, Skipped):
            skipped.add(0, item.reason, Pair("", "", item.line))
            continue
        pairs.append(item)
        characters += len(item.source) + len(item.target)
        if len(pairs) == SHARD_ROWS or characters > SHARD_CHARACTERS:
            yield table_of(pairs)
            pairs, characters = [], 0
    if pairs:
        yield table_of(pairs)
