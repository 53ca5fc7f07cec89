"""Turning a shard of text into a shard of tokens."""

from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa
from sentencepiece import SentencePieceProcessor

from .readers import Pair
from .shards import Tally, sides

Row = tuple[Sized, ...]


def bulk_encoder(model: bytes) -> Callable[[pa.Table], list[Any]]:
    """Return a function that tokenizes both sides of a shard with this SentencePiece model.

    Each text's tokens are closed by the end token.
    """
    pieces = SentencePieceProcessor(model_proto=model, add_eos=True, num_threads=1)
    return lambda shard: [pieces.encode(side) for side in sides(shard)]


def pair_rows(shard: pa.Table, encoded: Iterable[Sized], max_length: int) -> pa.Table:
    """Build a table of each pair's tokens, their lengths and its part.

    The column `too_long` holds the text of a pair with over `max_length` tokens on a side, and is
    null for the others.
    """
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in encoded]
    lengths = [side.value_lengths().to_numpy() for side in tokens]
    fits = np.maximum(*lengths) <= max_length
    indices = pa.array(np.arange(len(shard)), mask=fits)  # Taking a null index gives a null.
    too_long = shard.select(Pair._fields).to_struct_array().take(indices)
    names = ["source", "target", "source_length", "target_length", "part", "too_long"]
    return pa.table([*tokens, *lengths, shard["part"], too_long], names=names)


def text_rows(shard: pa.Table, rows_of: Callable[[str, str], Sequence[Row]]) -> pa.Table:
    """Build a table of the token rows that `rows_of` makes of each text, with their part.

    This serves tasks that make any number of rows of a text, with one side or two, and drop none.
    """
    rows_by_text = list(map(rows_of, *sides(shard)))
    all_rows = [row for rows in rows_by_text for row in rows]
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in zip(*all_rows, strict=True)]
    parts = np.repeat(shard["part"].to_numpy(), [len(rows) for rows in rows_by_text])
    side_names = ["source", "target"][: len(tokens)]
    return pa.table([*tokens, parts], names=[*side_names, "part"])


def drop_too_long(rows: pa.Table) -> tuple[pa.Table, Tally]:
    """Return the rows that are not marked `too_long`, and a tally of those that were dropped."""
    tally = Tally()
    if "too_long" not in rows.column_names:
        return rows, tally
    for row in rows.filter(rows["too_long"].is_valid()).to_pylist():
        tally.add(row["part"], "too_many_tokens", Pair(**row["too_long"]))
    return rows.filter(rows["too_long"].is_null()).drop_columns("too_long"), tally


def lengths_of(rows: pa.Table) -> np.ndarray:
    """Return the number of tokens on each side of each row, as an array (sides, rows)."""
    columns = [rows[side] for side in ("source", "target") if side in rows.column_names]
    return np.stack([column.combine_chunks().value_lengths().to_numpy() for column in columns])
