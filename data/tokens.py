"""A shard of text, as a shard of tokens."""

from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa
from sentencepiece import SentencePieceProcessor

from .readers import Pair
from .shards import Tally, sides

Row = tuple[Sized, ...]


def bulk_encoder(model: bytes) -> Callable[[pa.Table], list[Any]]:
    """From a shard to the tokens of both its sides, each closed by the end token."""
    pieces = SentencePieceProcessor(model_proto=model, add_eos=True, num_threads=1)
    return lambda shard: [pieces.encode(side) for side in sides(shard)]


def with_language_tokens(
    shard: pa.Table, sources: Iterable[Any], leads: Sequence[Sequence[int]]
) -> list[Any]:
    """Before each source, the token that asks for the language of its part."""
    parts = shard["part"].to_pylist()
    return [[*leads[part], *tokens] for part, tokens in zip(parts, sources, strict=True)]


def pair_rows(shard: pa.Table, encoded: Iterable[Sized], max_length: int) -> pa.Table:
    """Each pair's tokens, their lengths and its part. `too_long` keeps a pair that does not fit."""
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in encoded]
    lengths = [side.value_lengths().to_numpy() for side in tokens]
    unfit = pa.array(np.arange(len(shard)), mask=np.maximum(*lengths) <= max_length)
    too_long = shard.select(Pair._fields).to_struct_array().take(unfit)
    names = ["source", "target", "source_length", "target_length", "part", "too_long"]
    return pa.table([*tokens, *lengths, shard["part"], too_long], names=names)


def text_rows(shard: pa.Table, rows_of: Callable[[str, str], Sequence[Row]]) -> pa.Table:
    """For a task that makes any number of rows of a text, with one side or two, and drops none."""
    made = list(map(rows_of, *sides(shard)))
    columns = zip(*(row for rows in made for row in rows), strict=True)
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in columns]
    parts = np.repeat(shard["part"].to_numpy(), list(map(len, made)))
    return pa.table([*tokens, parts], names=[*["source", "target"][: len(tokens)], "part"])


def drop_too_long(rows: pa.Table) -> tuple[pa.Table, Tally]:
    tally = Tally()
    if "too_long" not in rows.column_names:
        return rows, tally
    for row in rows.filter(rows["too_long"].is_valid()).to_pylist():
        tally.add(row["part"], "too_many_tokens", Pair(**row["too_long"]))
    return rows.filter(rows["too_long"].is_null()).drop_columns("too_long"), tally


def lengths_of(rows: pa.Table) -> np.ndarray:
    """(sides, rows): the number of tokens in each."""
    columns = [rows[side] for side in ("source", "target") if side in rows.column_names]
    return np.stack([column.combine_chunks().value_lengths().to_numpy() for column in columns])
