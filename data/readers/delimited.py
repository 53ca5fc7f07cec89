"""TSV and CSV: find the separator and the quoting, then read the rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, islice, takewhile, tee

from ... import InputError
from ..source import Languages, ReadOptions, Roles
from .columns import SAMPLE_ROWS, Columns, Row, table_pairs, usual_width
from .records import Pair, Skipped
from .roles import column_finder
from .text import MAX_LINE_CHARACTERS, document_lines
from .unpack import Document

SEPARATORS = ("\t", " ||| ", ";", "|", ",")  # the rarer in prose, the earlier
NO_SEPARATOR = "\x1f"  # which no text holds, so that each row is one cell
MAX_ROW_LINES = 1000
MAX_CELL_CHARACTERS = 1 << 17
MAX_LONG_ROW_LINES = 100_000  # where a cell holds a whole text, and not a sentence
_QUOTING_SAMPLE_LINES = 200_000
_EXCEL_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?')


def read_delimited(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream the pairs of a TSV or CSV file, whose separator and quoting are found if not set."""
    columns = column_finder(document.name, options, languages)
    lines = document_lines(document, options.encoding)
    first_lines = list(islice(lines, SAMPLE_ROWS))

    separator = options.separator
    hint = _EXCEL_SEPARATOR_HINT.fullmatch(first_lines[0]) if first_lines else None
    if hint:
        separator = separator or hint[1]
        first_lines[0] = ""
    if not separator:
        stated_format = options.format or document.suffix[1:]
        separator = _find_separator(first_lines, stated_format, columns)

    if options.quoted is not None:
        quoted = options.quoted
    elif separator == "\t":
        quoted = _is_quoted_tsv(document_lines(document, options.encoding))
    else:
        quoted = True

    long_cells = isinstance(languages, Roles)
    rows = _split_rows(chain(first_lines, lines), separator, quoted=quoted, long_cells=long_cells)
    if separator == "\t":
        width = usual_width(_sample_rows(first_lines, separator))
        rows = _without_trailing_tabs(rows, width)
    return table_pairs(rows, columns, cells_can_shift=True)


def _split_rows(
    lines: Iterable[str], separator: str, *, quoted: bool, long_cells: bool = False
) -> Iterator[Row | Skipped]:
    """Split lines into rows of cells. If `quoted`, a cell in quotes may span several lines.

    A quote that is never closed costs its own line, and reading goes on at the next. `long_cells`
    raises the limits on a row's size, for cells that hold whole texts.
    """
    max_lines = MAX_LONG_ROW_LINES if long_cells else MAX_ROW_LINES
    max_characters = MAX_LINE_CHARACTERS if long_cells else MAX_CELL_CHARACTERS
    (numbered_lines,) = tee(enumerate(lines, 1), 1)  # A copy of a tee can look ahead.
    for number, line in numbered_lines:
        if not quoted or '"' not in line or len(separator) > 1:
            yield Row(line.split(separator), number)
            continue
        lines_ahead = (text for _, text in islice(copy(numbered_lines), max_lines - 1))
        reader = csv.reader(
            (text + "\n" for text in chain([line], lines_ahead)),
            delimiter=separator,
            skipinitialspace=f'{separator} "' in line and separator != "\t",
            strict=True,
        )
        # The limit belongs to the whole process, so it is put back at once.
        earlier_limit = csv.field_size_limit(max_characters)
        try:
            cells = next(reader)
        except csv.Error:
            cells = []
        finally:
            csv.field_size_limit(earlier_limit)
        if not cells:
            yield Skipped("bad_quoting", number)
            continue
        for _ in range(reader.line_num - 1):
            next(numbered_lines)
        yield Row(cells, number)


def _sample_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """Return the rows that some lines give with this separator, less the blank and broken ones."""
    rows = _split_rows(lines, separator, quoted=separator != "\t")
    return [row for row in rows if isinstance(row, Row) and "".join(row.cells).strip()]


def _without_trailing_tabs(rows: Iterable[Row | Skipped], width: int) -> Iterator[Row | Skipped]:
    """Yield the rows, each cut to `width` cells if all its further cells are empty."""
    for row in rows:
        if isinstance(row, Row) and len(row.cells) > width and not any(row.cells[width:]):
            yield Row(row.cells[:width], row.line)
        else:
            yield row


def _find_separator(lines: Sequence[str], stated_format: str, columns: Columns) -> str:
    """Return the separator that reveals a header, or else the one that splits most rows alike."""
    is_csv = stated_format == "csv"
    if is_csv and _is_single_column(lines, columns):
        return NO_SEPARATOR
    shares = {}
    for separator in SEPARATORS:
        rows = _sample_rows(lines, separator)
        if not rows:
            continue
        if columns.find_header(rows):
            return separator
        shares[separator] = _share_of_split_rows(rows, separator)
    if not shares or shares.get("\t", 0) >= 0.5:
        return "\t"
    best = max(shares, key=lambda separator: shares[separator])
    if is_csv and shares[best] >= 0.5:
        return best
    # One side of a corpus has commas too, so only a file called CSV is split at those.
    if shares[best] >= 0.9 and best != ",":
        return best
    if stated_format == "tsv" and shares.get("\t"):
        return "\t"
    raise InputError(
        f"{columns.file_name}: found no columns. If it holds one language, give both files, as a "
        "pair of paths or with {lang} in the path. If it is a table, set the source's "
        "`separator`; if neither, its `format`."
    )


def _is_single_column(lines: Sequence[str], columns: Columns) -> bool:
    """Return whether a table holds just the one wanted column, and so shows no separator."""
    if len(columns.wanted) != 1:
        return False
    is_asked_for_by_number = columns.find([""]) is not None
    if not is_asked_for_by_number and not columns.find_header(_sample_rows(lines, NO_SEPARATOR)):
        return False
    first_line = next(filter(None, lines), "")
    return not any(separator in first_line for separator in SEPARATORS)


def _share_of_split_rows(rows: Sequence[Row], separator: str) -> float:
    """Return the share of rows that a separator has split into the usual number of cells."""
    widths = [len(row.cells) for row in rows if len(row.cells) > 1]
    if separator == "\t":  # Prose has no tabs, so a row that has one counts whatever its width.
        return len(widths) / len(rows)
    return widths.count(usual_width(rows)) / len(rows)


def _is_quoted_tsv(lines: Iterator[str]) -> bool:
    """Return whether a TSV wraps cells in quotation marks, as one from a spreadsheet does.

    In most others a quotation mark is just text. So every mark must be one that a CSV writer would
    put, and some must have been needed.
    """
    sample, rows = _sample_with_quotes(lines)
    width = max(usual_width(row for row in rows if isinstance(row, Row)), 2)
    quoted_cells: list[str] = []
    bare_cells: list[str] = []
    for row in rows:
        if isinstance(row, Skipped):
            return False
        text = "".join(row.cells)
        if len(row.cells) != width and ("\n" in text or "\t" in text):
            return False  # The quotes have swallowed a boundary.
        last_line = row.line + text.count("\n")
        as_written = "\n".join(sample[row.line - 1 : last_line])
        for cell in filter(None, row.cells):
            escaped = cell.replace('"', '""')
            if f'"{escaped}"' in as_written:
                quoted_cells.append(cell)
            else:
                bare_cells.append(cell)
    return _fits_a_csv_writer(quoted_cells, bare_cells)


def _fits_a_csv_writer(quoted_cells: Sequence[str], bare_cells: Sequence[str]) -> bool:
    """Return whether a CSV writer would have quoted just these cells, and left the others bare."""
    if not quoted_cells or any('"' in cell for cell in bare_cells):
        return False
    if any("\n" in cell and "\t" in cell for cell in quoted_cells):
        return False
    if any(re.search('["\n\t]', cell) for cell in quoted_cells):
        return True
    quotes_all_text = all(cell.isdigit() for cell in bare_cells)
    all_quoted_have_commas = all("," in cell for cell in quoted_cells)
    some_bare_has_comma = any("," in cell for cell in bare_cells)
    return quotes_all_text or (all_quoted_have_commas and not some_bare_has_comma)


def _sample_with_quotes(lines: Iterator[str]) -> tuple[list[str], list[Row | Skipped]]:
    """Read a TSV until it has shown enough quotes, and return that as lines and as quoted rows."""
    sample = []
    lines_with_quotes = 0
    for line in islice(lines, _QUOTING_SAMPLE_LINES):
        sample.append(line)
        if '"' in line:
            lines_with_quotes += 1
        if lines_with_quotes > SAMPLE_ROWS:
            break
    last_line = len(sample)
    sample += islice(lines, MAX_ROW_LINES)  # The last row may go on.
    rows = _split_rows(sample, "\t", quoted=True)
    return sample, list(takewhile(lambda row: row.line <= last_line, rows))
