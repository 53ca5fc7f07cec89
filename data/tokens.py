"""A shard of text, as a shard of tokens."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sentencepiece import SentencePieceProcessor

from .readers import Pair
from .shards import Tally, sides

Row = tuple[Sized, ...]


@dataclass(frozen=True)
class Tokenized:
    rows: pa.Table  # source, target, their lengths, part
    tally: Tally
    histograms: np.ndarray  # (2, max_length + 1): how many sources and targets have each length
    tokens: int = 0  # where the histograms do not tell


def tokenize(shard: pa.Table, model: bytes, max_length: int) -> Tokenized:
    """Turn each side into tokens, closed by the end token, and drop the pairs that do not fit."""
    pieces = SentencePieceProcessor(model_proto=model, add_eos=True, num_threads=1)
    return keep_fitting(shard, [pieces.encode(side) for side in sides(shard)], max_length)


def keep_fitting(shard: pa.Table, encoded: Iterable[Sized], max_length: int) -> Tokenized:
    """The same, for sides that are tokens already."""
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in encoded]
    lengths = [side.value_lengths().to_numpy() for side in tokens]
    fits = np.maximum(*lengths) <= max_length
    tally = Tally()
    for row in shard.filter(~fits).to_pylist():
        tally.add(row["part"], "too_many_tokens", Pair(row["source"], row["target"], row["line"]))
    names = ["source", "target", "source_length", "target_length", "part"]
    rows = pa.table([*tokens, *lengths, shard["part"]], names=names).filter(fits)
    histograms = [np.bincount(side[fits], minlength=max_length + 1) for side in lengths]
    return Tokenized(rows, tally, np.stack(histograms))


def in_rows(
    shard: pa.Table, rows_of: Callable[[str, str], Sequence[Row]], longest: int
) -> Tokenized:
    """For a task that makes any number of rows of a text, with one side or two, and drops none.

    The last bar of a histogram counts all rows that are at least so long.
    """
    made = list(map(rows_of, *sides(shard)))
    columns = zip(*(row for rows in made for row in rows), strict=True)
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in columns]
    parts = np.repeat(shard["part"].to_numpy(), list(map(len, made)))
    lengths = [side.value_lengths().to_numpy() for side in tokens]
    histograms = [np.bincount(side.clip(max=longest), minlength=longest + 1) for side in lengths]
    table = pa.table([*tokens, parts], names=[*["source", "target"][: len(tokens)], "part"])
    return Tokenized(table, Tally(), np.stack(histograms), int(np.sum(lengths)))
