"""Shards: the Parquet files, of a bounded size, in which a corpus moves between stages."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from .readers import Pair, Skipped

SHARD_ROWS = 100_000
SHARD_CHARACTERS = 40_000_000
EXAMPLES = 5  # kept for each source and reason
EXAMPLE_LENGTH = 200  # characters that are kept of each side of an example
PAIRS = pa.schema({"source": pa.string(), "target": pa.string(), "line": pa.int64()})


def to_parquet(table: pa.Table) -> bytes:
    """Return a table as the bytes of a Parquet file.

    Equal tables give equal bytes, so an unchanged split keeps later stages cached.
    """
    sink = pa.BufferOutputStream()
    pq.write_table(table.combine_chunks(), sink, compression="zstd", use_dictionary=False)
    return bytes(sink.getvalue())


def from_parquet(data: bytes, columns: list[str] | None = None) -> pa.Table:
    """Return the table in a Parquet file's bytes, with all its columns or the named ones."""
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def sides(table: pa.Table) -> tuple[list[str], list[str]]:
    """Return the source texts and the target texts of a table of pairs."""
    return table["source"].to_pylist(), table["target"].to_pylist()


def as_references(targets: Iterable[str]) -> list[list[str]]:
    """Regroup targets that hold one reference on each line into one list for each reference.

    A target that has fewer references than others gets "" for those that it lacks.
    """
    references_by_target = [target.split("\n") for target in targets]
    return [list(reference) for reference in zip_longest(*references_by_target, fillvalue="")]


def table_of(pairs: Iterable[Pair]) -> pa.Table:
    """Return pairs as an Arrow table with the columns source, target and line."""
    columns = list(zip(*pairs, strict=True)) or [(), (), ()]
    return pa.table(columns, schema=PAIRS)


class Reason(NamedTuple):
    """A key for counting pairs: the part of the corpus, and the rule that applied to them."""

    part: int  # which of the things read, in the recipe's order
    rule: str


@dataclass
class Tally:
    """Counts of what became of pairs, by part and by rule, each with its first few examples."""

    counts: Counter[Reason] = field(default_factory=Counter)
    examples: dict[Reason, list[Pair]] = field(default_factory=lambda: defaultdict(list))

    def add(self, part: int, rule: str, pair: Pair) -> None:
        """Count one pair under a part and a rule, and keep its start if examples are lacking."""
        reason = Reason(part, rule)
        self.counts[reason] += 1
        if len(self.examples[reason]) < EXAMPLES:
            source, target = pair.source[:EXAMPLE_LENGTH], pair.target[:EXAMPLE_LENGTH]
            self.examples[reason].append(Pair(source, target, pair.line))

    def merge(self, other: "Tally") -> None:
        """Add another tally's counts to this one, and keep the earliest examples of the two."""
        self.counts += other.counts
        for reason, pairs in other.examples.items():
            both = sorted(self.examples[reason] + pairs, key=lambda pair: pair.line)
            self.examples[reason] = both[:EXAMPLES]

    def rows(self) -> list[dict[str, Any]]:
        """Return the tally as plain data: each part and rule, with its count and its examples."""
        rows = []
        for reason, count in sorted(self.counts.items()):
            examples = [pair._asdict() for pair in self.examples.get(reason, [])]
            rows.append({**reason._asdict(), "count": count, "examples": examples})
        return rows


def cut_into_shards(
    items: Iterable[Pair | Skipped], on_skipped: Callable[[Skipped], None]
) -> Iterator[pa.Table]:
    """Yield the pairs in tables of a bounded size, and give each skipped row to `on_skipped`."""
    # Columns are gathered, and not pairs, which the garbage collector would visit again and again.
    sources: list[str] = []
    targets: list[str] = []
    lines: list[int] = []
    characters = 0
    for item in items:
        if isinstance(item, Skipped):
            on_skipped(item)
            continue
        sources.append(item.source)
        targets.append(item.target)
        lines.append(item.line)
        characters += len(item.source) + len(item.target)
        if len(lines) == SHARD_ROWS or characters > SHARD_CHARACTERS:
            yield pa.table([sources, targets, lines], schema=PAIRS)
            for column in (sources, targets, lines):
                column.clear()
            characters = 0
    if lines:
        yield pa.table([sources, targets, lines], schema=PAIRS)
