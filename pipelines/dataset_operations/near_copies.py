"""What the workers do to find each held-out line's nearest training pair, a shard at a time."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...infra.storage.artifact import Artifact
from ...model.metrics.nearest_lines import NO_MATCH, NearestLines
from .reading import read_shard

# Of equally similar pairs, the first in the training text wins, in whichever shard it is.
TEXT_ORDER = [(column, "ascending") for column in ("part", "line", "source", "target")]


class Search(NamedTuple):
    """The held-out lines of one direction, and the training pairs among which they are sought."""

    queries: list[str]
    parts: list[int]  # the training sources of that direction
    distant_share: float  # of those pairs, among which a line without a near copy is matched


class Match(NamedTuple):
    """A training pair that is near a query. The better of two matches sorts first."""

    negative_similarity: float
    part: int
    line: int
    source: str
    target: str


Matches = dict[tuple[int, int], Match]  # by the number of the search, and that of its query


def count_characters(corpus: Artifact, name: str) -> dict[int, int]:
    """Return how many characters the sources of a training shard have, for each of its parts."""
    shard = read_shard(corpus, name)
    lengths = pa.table({"part": shard["part"], "length": pc.utf8_length(shard["source"])})
    totals = lengths.group_by("part", use_threads=False).aggregate([("length", "sum")])
    return dict(zip(totals["part"].to_pylist(), totals["length_sum"].to_pylist(), strict=True))


def search_shard(searches: Sequence[Search], shard: pa.Table) -> pa.Table:
    """Return a row for each query that has a match in a training shard, with its best one."""
    rows = []
    for number, search in enumerate(searches):
        pairs = shard.filter(pc.field("part").isin(search.parts)).sort_by(TEXT_ORDER)
        for query, match in _best_matches(search, pairs).items():
            rows.append({"search": number, "query": query, **match._asdict()})
    return pa.Table.from_pylist(rows) if rows else pa.table({"search": pa.array([], pa.int64())})


def _best_matches(search: Search, pairs: pa.Table) -> dict[int, Match]:
    """Return each query's best match among pairs that are in `TEXT_ORDER`, by its number."""
    first_rows: dict[str, int] = {}
    for row, source in enumerate(pairs["source"].to_pylist()):
        first_rows.setdefault(source, row)
    sources = list(first_rows)
    if not sources:
        return {}
    # A line's own text decides whether it is in the sample, so no other sharding changes that.
    hashes = np.array([zlib.crc32(source.encode()) for source in sources])
    sample = np.flatnonzero(hashes < search.distant_share * 2**32)

    nearest = NearestLines(search.queries, sources)
    nearest.find_near_copies(np.arange(len(sources)))
    nearest.find_distant_matches(sample)
    numbers = nearest.numbers
    if len(sample):  # All lines tie for a query that has no character in common with any.
        numbers = np.where(numbers == NO_MATCH, sample[0], numbers)

    queries = np.flatnonzero(numbers != NO_MATCH)
    rows = np.array(list(first_rows.values()))[numbers[queries]]
    matched = pairs.select(list(Match._fields[1:])).take(rows).to_pylist()
    return {
        query: Match(-float(nearest.similarities[query]), **pair)
        for query, pair in zip(queries.tolist(), matched, strict=True)
    }


def merge_matches(earlier: Mapping[tuple[int, int], Match], results: Iterable[pa.Table]) -> Matches:
    """Return each query's best match, of those found earlier and those of further shards."""
    best = dict(earlier)
    for result in results:
        for row in result.to_pylist():
            key = row["search"], row["query"]
            match = Match(*(row[column] for column in Match._fields))
            best[key] = min(match, best.get(key, match))
    return best
