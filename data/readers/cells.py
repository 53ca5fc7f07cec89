"""Cells that have types, as in JSON and Parquet."""

import re

from .columns import Columns
from .records import Pair, Skipped
from .roles import RoleColumns

_SURROGATE = re.compile("[\ud800-\udfff]")


def typed_entry(source: object, target: object, number: int, columns: Columns) -> Pair | Skipped:
    left, right = text_of(source), text_of(target)
    if left is not None and right is not None:
        return columns.entry(left, right, number)
    texts, answers = (
        list(map(text_of, v if isinstance(v, list) else [v])) for v in (source, target)
    )
    if isinstance(columns, RoleColumns) and None not in texts + answers:
        return columns.listed_entry(list(map(str, texts)), list(map(str, answers)), number)
    return Skipped("not_text", number)


def text_of(value: object) -> str | None:
    """None for what cannot be a sentence: a list, or half of an escaped emoji."""
    if isinstance(value, str):
        return value if value.isprintable() or not _SURROGATE.search(value) else None
    if value is None or value != value:  # pandas writes NaN for an empty cell
        return ""
    if isinstance(value, bytes):
        return value.decode()
    return None if isinstance(value, list | dict) else str(value)
