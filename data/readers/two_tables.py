"""Pair two tables that hold one language each, as FLORES+ has them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat, zip_longest
from typing import NamedTuple

from ... import InputError
from ..source import DOCUMENTS, Languages, ReadOptions
from .records import Pair, Skipped, pair_or_skipped
from .unpack import Document

Reader = Callable[[Document, ReadOptions, Languages], Iterator[Pair | Skipped]]


class Table(NamedTuple):
    """A file that holds a table, with the reader for its format."""

    document: Document
    read: Reader


class _Row(NamedTuple):
    """One row of a table that holds one language."""

    cell: Pair | Skipped  # A Pair has the text as its source.
    id: str  # "" if the row has none


def read_two_tables(source: Table, target: Table, options: ReadOptions) -> Iterator[Pair | Skipped]:
    """Yield each row's text in the source table with the same row's text in the target table.

    The rows' ids must agree, and where there are none, their places.
    """
    columns = options.columns or ("text",)
    names = f"{source.document.name} and {target.document.name}"
    source_rows = _read_rows(source, options, columns[0])
    target_rows = _read_rows(target, options, columns[-1])
    first_offset = None  # One table may have a header, and the other none.
    for source_row, target_row in zip_longest(source_rows, target_rows):
        if source_row is None or target_row is None:
            longer = "second" if source_row is None else "first"
            surplus = source_row or target_row
            raise InputError(
                f"{names}: the {longer} has more rows, from its row {surplus.cell.line:,} on. "
                "Each row must translate the other's."
            )
        source_cell, source_id = source_row
        target_cell, target_id = target_row
        offset = target_cell.line - source_cell.line
        if first_offset is None:
            first_offset = offset
        have_ids = source_id and target_id
        belong_together = (source_id == target_id) if have_ids else (offset == first_offset)
        if not belong_together:
            raise InputError(
                f"{names}: row {source_cell.line:,} (id {source_id or 'none'}) would be paired "
                f"with row {target_cell.line:,} (id {target_id or 'none'}). Give both the same "
                "`id` column, in the same order."
            )
        if isinstance(source_cell, Skipped):
            yield source_cell
        elif isinstance(target_cell, Skipped):
            yield target_cell
        else:
            yield pair_or_skipped(source_cell.source, target_cell.source, source_cell.line)


def _read_rows(table: Table, options: ReadOptions, column: str | int) -> Iterator[_Row]:
    """Stream each row's cell in one column, with the row's id."""
    cells = _read_column(table, options, column)
    ids = chain(_read_ids(table, options), repeat(""))
    return map(_Row, cells, ids)


def _read_column(table: Table, options: ReadOptions, column: str | int) -> Iterator[Pair | Skipped]:
    """Stream the cells of one column below the header, each as the source of a pair."""
    cells = table.read(table.document, replace(options, columns=(column,)), DOCUMENTS)
    return (cell for cell in cells if cell != Skipped("above_header", cell.line))


def _read_ids(table: Table, options: ReadOptions) -> Iterator[str]:
    """Yield each row's value in the column `id`, or nothing if the table has no such column."""
    # Any other fault of the file is reported when its texts are read.
    with suppress(InputError):
        for cell in _read_column(table, options, "id"):
            yield cell.source.strip().removesuffix(".0") if isinstance(cell, Pair) else ""
