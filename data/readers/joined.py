"""Pair two tables that hold one language each, as FLORES+ has them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat, zip_longest

from ... import InputError
from ..source import DOCUMENTS, Languages, ReadOptions
from .records import Pair, Skipped, entry
from .unpack import Document

Reader = Callable[[Document, ReadOptions, Languages], Iterator[Pair | Skipped]]


def read_two_tables(
    source: tuple[Document, Reader], target: tuple[Document, Reader], options: ReadOptions
) -> Iterator[Pair | Skipped]:
    """Row by row. The rows' ids must agree, and where there are none, their places."""
    columns, names = options.columns or ("text",), f"{source[0].name} and {target[0].name}"
    rows = zip_longest(_rows(*source, options, columns[0]), _rows(*target, options, columns[-1]))
    offset = None  # one may have a header, and the other none
    for left, right in rows:
        if left is None or right is None:
            raise InputError(
                f"{names}: the {'second' if left is None else 'first'} has more rows, from its "
                f"row {(left or right)[0].line:,} on. Each row must translate the other's."
            )
        (one, one_id), (other, other_id) = left, right
        offset = other.line - one.line if offset is None else offset
        if one_id != other_id if one_id and other_id else other.line - one.line != offset:
            raise InputError(
                f"{names}: row {one.line:,} (id {one_id or 'none'}) would be paired with row "
                f"{other.line:,} (id {other_id or 'none'}). Give both the same `id` column, in "
                "the same order."
            )
        if isinstance(one, Pair) and isinstance(other, Pair):
            yield entry(one.source, other.source, one.line)
        else:
            yield one if isinstance(one, Skipped) else other


def _rows(
    document: Document, read: Reader, options: ReadOptions, column: str | int
) -> Iterator[tuple[Pair | Skipped, str]]:
    """Each row's text and id."""

    def cells(name: str | int) -> Iterator[Pair | Skipped]:
        items = read(document, replace(options, columns=(name,)), DOCUMENTS)
        return (item for item in items if item != Skipped("above_header", item.line))

    def ids() -> Iterator[str]:
        with suppress(InputError):  # it has no such column. The texts meet any other fault too
            for item in cells("id"):
                yield item.source.strip().removesuffix(".0") if isinstance(item, Pair) else ""

    return zip(cells(column), chain(ids(), repeat("")), strict=False)
