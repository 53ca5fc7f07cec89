"""Turn cells that have types, as in JSON and Parquet, into text."""

import re

from .columns import Columns
from .records import Pair, Skipped
from .roles import RoleColumns

_SURROGATE = re.compile("[\ud800-\udfff]")


def pair_from_cells(source: object, target: object, line: int, columns: Columns) -> Pair | Skipped:
    """Return the pair that two cells of any type make, or the reason to skip their row.

    A cell may hold a list of texts only in a task other than translation.
    """
    source_text = cell_text(source)
    target_text = cell_text(target)
    if source_text is not None and target_text is not None:
        return columns.make_pair(source_text, target_text, line)
    if isinstance(columns, RoleColumns):
        sentences = _cell_texts(source)
        answers = _cell_texts(target)
        if sentences is not None and answers is not None:
            return columns.make_pair_from_lists(sentences, answers, line)
    return Skipped("not_text", line)


def cell_text(value: object) -> str | None:
    """Return a cell's value as text, or None for a list, a mapping or half of an escaped emoji."""
    if isinstance(value, str):
        return value if value.isprintable() or not _SURROGATE.search(value) else None
    if value is None or value != value:  # pandas writes NaN for an empty cell
        return ""
    if isinstance(value, bytes):
        return value.decode()
    return None if isinstance(value, list | dict) else str(value)


def _cell_texts(value: object) -> list[str] | None:
    """Return the texts in a cell that holds one value or a list, or None if one is not text."""
    values = value if isinstance(value, list) else [value]
    texts = [text for text in map(cell_text, values) if text is not None]
    return texts if len(texts) == len(values) else None
