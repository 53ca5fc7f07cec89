"""Pairs from Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from ... import InputError
from ..source import Languages, ReadOptions
from .columns import HEADER_ROWS, Columns, Row, has_several_texts, table_pairs
from .records import Pair, Skipped
from .roles import column_finder
from .unpack import Document


def read_xlsx(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream the pairs of one sheet of an Excel workbook."""
    columns = column_finder(document.name, options, languages)
    with document.open_seekable() as stream:
        try:
            with zipfile.ZipFile(stream) as package:
                unpacked = sum(part.file_size for part in package.infolist())
            document.check_unpacked_size(unpacked, document.file.path.stat().st_size)
            with warnings.catch_warnings(action="ignore"):  # about styles, which we do not read
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheet = _choose_sheet(book.worksheets, options.sheet, columns)
            yield from table_pairs(_sheet_rows(sheet), columns, cells_can_shift=False)
        except InputError:
            raise
        except (zipfile.BadZipFile, LookupError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(
                f"{document.name}: this is not an xlsx workbook, or it is damaged or has a "
                f"password ({error}). Save it again as xlsx, or set the source's `format`."
            ) from error


def _choose_sheet(sheets: list[Any], wanted_title: str | None, columns: Columns) -> Any:
    """Return the sheet with the wanted title, or else the likeliest. Refuse an unclear choice."""
    if wanted_title is None:
        candidates = _likeliest_sheets(sheets, columns)
    else:
        title = wanted_title.casefold()
        candidates = [sheet for sheet in sheets if sheet.title.casefold() == title]
    if len(candidates) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in candidates or sheets)
        raise InputError(f"{columns.file_name}: set the source's `sheet` to one of {titles}.")
    return candidates[0]


def _likeliest_sheets(sheets: list[Any], columns: Columns) -> list[Any]:
    """Return the sheets with the wanted header, or else those with a table, or else the first."""
    first_rows = {sheet: list(islice(_sheet_rows(sheet), HEADER_ROWS)) for sheet in sheets}
    with_table = [sheet for sheet in sheets if any(map(has_several_texts, first_rows[sheet]))]
    with_header = [sheet for sheet in with_table if columns.find_header(first_rows[sheet])]
    return with_header or with_table or sheets[:1]


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    """Yield a sheet's rows as text, without empty rows or the empty cells that end a row."""
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(cells, number)


def _cell_text(cell: Any) -> str:
    """Return a cell's value as text, much as Excel shows it: TRUE, 007, or a date with no time."""
    value = cell.value
    if value is None or cell.data_type == "e":  # #N/A and other failed formulas
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return unescape(str(value))
