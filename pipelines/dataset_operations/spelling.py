"""The passes that find what a vocabulary has to spell, and whether it gives the targets back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from ...data.text.normalization import tidy
from ...model.vocabulary.alphabet import Alphabet
from ...model.vocabulary.extension import changed_characters
from ...model.vocabulary.tokenizer import Vocabulary


class Columns(NamedTuple):
    """The columns of a training shard that a model reads, and those that it learns to write."""

    read: Sequence[str]
    written: Sequence[str]


class Changes(NamedTuple):
    """The targets of one shard that a tokenizer does not give back."""

    targets: int
    characters: set[str]
    first: tuple[int, int]  # The part of the corpus, and the line.


def alphabet_of(
    columns: Columns, special_strings: Sequence[str], _: int, rows: pa.Table
) -> Alphabet:
    """Return the characters of one shard, and those special strings that its targets hold."""
    read = "".join(text for name in columns.read for text in rows[name].to_pylist())
    written = " ".join(tidy(text) for name in columns.written for text in rows[name].to_pylist())
    present = (string for string in special_strings if string in written)
    return Alphabet(frozenset(read), frozenset(written), frozenset(present))


def load_round_trip(vocabulary: Vocabulary, columns: Columns) -> Callable[[pa.Table], pa.Table]:
    """Return a function from a shard to the rows that the tokenizer changes, and how."""
    tokenizer = vocabulary.tokenizer()

    def changed_rows(shard: pa.Table) -> pa.Table:
        changed = []
        for texts in zip(*(shard[name].to_pylist() for name in columns.written), strict=True):
            characters = ["".join(changed_characters(tokenizer, text)) for text in texts]
            changed.append("".join(characters) or None)
        rows = shard.select(["part", "line"])
        return rows.append_column("characters", pa.array(changed, pa.string())).drop_null()

    return changed_rows


def summarize_changes(_: int, rows: pa.Table) -> Changes:
    """Sum up the changed rows of one shard, as `load_round_trip` has found them."""
    places = zip(rows["part"].to_pylist(), rows["line"].to_pylist(), strict=True)
    return Changes(len(rows), set("".join(rows["characters"].to_pylist())), min(places))
