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
from .roles import columns_of
from .text import MAX_LINE_CHARACTERS, document_lines
from .unpack import Document

SEPARATORS = ("\t", " ||| ", ";", "|", ",")  # the rarer in prose, the earlier
NO_SEPARATOR = "\x1f"  # which no text holds
MAX_ROW_LINES = 1000
_QUOTING_SAMPLE_LINES = 200_000


def read_delimited(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    columns = columns_of(document.name, options, languages)
    lines, whole_texts = document_lines(document, options.encoding), isinstance(languages, Roles)
    start = list(islice(lines, SAMPLE_ROWS))
    separator = options.separator
    if start and (declared := re.fullmatch(r'"?sep=(.)"?', start[0])):  # Excel's own hint
        separator, start[0] = separator or declared[1], ""
    separator = separator or _find_separator(start, document, options, columns)
    quoted = options.quoted
    if quoted is None and separator == "\t":
        quoted = _tabs_are_quoted(document_lines(document, options.encoding))
    rows = _rows(chain(start, lines), separator, quoted=quoted is not False, long=whole_texts)
    if separator == "\t":
        rows = _without_trailing_tabs(rows, usual_width(_sample(start, separator)))
    return table_pairs(rows, columns, cells_can_shift=True)


def _rows(
    lines: Iterable[str], separator: str, *, quoted: bool, long: bool = False
) -> Iterator[Row | Skipped]:
    """A quote that is never closed costs its own line, and reading goes on at the next.

    A cell may be `long` where it holds a whole text, and not a sentence.
    """
    most_lines, most_characters = (
        (100_000, MAX_LINE_CHARACTERS) if long else (MAX_ROW_LINES, 1 << 17)
    )
    (numbered,) = tee(enumerate(lines, 1), 1)  # a copy of a tee can look ahead
    for number, line in numbered:
        if not quoted or '"' not in line or len(separator) > 1:
            yield Row(line.split(separator), number)
            continue
        ahead = (text for _, text in islice(copy(numbered), most_lines - 1))
        reader = csv.reader(
            (text + "\n" for text in chain([line], ahead)),
            delimiter=separator,
            skipinitialspace=f'{separator} "' in line and separator != "\t",
            strict=True,
        )
        before = csv.field_size_limit(most_characters)  # of the whole process
        try:
            cells = next(reader)
        except csv.Error:
            cells = []
        finally:
            csv.field_size_limit(before)
        if not cells:
            yield Skipped("bad_quoting", number)
            continue
        for _ in range(reader.line_num - 1):
            next(numbered)
        yield Row(cells, number)


def _sample(lines: Sequence[str], separator: str) -> list[Row]:
    rows = _rows(lines, separator, quoted=separator != "\t")
    return [row for row in rows if isinstance(row, Row) and "".join(row.cells).strip()]


def _without_trailing_tabs(rows: Iterable[Row | Skipped], width: int) -> Iterator[Row | Skipped]:
    for row in rows:
        if isinstance(row, Row) and len(row.cells) > width and not any(row.cells[width:]):
            yield Row(row.cells[:width], row.line)
        else:
            yield row


def _find_separator(
    lines: Sequence[str], document: Document, options: ReadOptions, columns: Columns
) -> str:
    """The one that reveals a header, or else the one that splits most rows alike."""
    named = options.format or document.suffix[1:]
    if len(columns.wanted) == 1 and named == "csv":
        first = next(filter(None, lines), "")  # a single column shows no separator
        is_wanted = columns.find([""]) or columns.header(_sample(lines, NO_SEPARATOR))
        if is_wanted and not any(separator in first for separator in SEPARATORS):
            return NO_SEPARATOR
    shares = {}
    for separator in SEPARATORS:
        rows = _sample(lines, separator)
        if not rows:
            continue
        if columns.header(rows):
            return separator
        width = usual_width(rows)
        # Prose has no tabs, so a row that has one counts whatever its width.
        split = [len(row.cells) for row in rows if len(row.cells) > 1]
        shares[separator] = (len(split) if separator == "\t" else split.count(width)) / len(rows)
    if not shares or shares.get("\t", 0) >= 0.5:
        return "\t"
    best = max(shares, key=shares.__getitem__)
    # One side of a corpus has commas too, so only a file called CSV is split at those.
    if shares[best] >= (0.5 if named == "csv" else 0.9) and (best != "," or named == "csv"):
        return best
    if named == "tsv" and shares.get("\t"):
        return "\t"
    raise InputError(
        f"{document.name}: found no columns. If it holds one language, give both files, as a "
        "pair of paths or with {lang} in the path. If it is a table, set the source's "
        "`separator`; if neither, its `format`."
    )


def _tabs_are_quoted(lines: Iterator[str]) -> bool:
    """Whether a spreadsheet wrote this TSV. In most others a quotation mark is just text.

    Every quotation mark must be one that a CSV writer would put, and some must have been needed.
    """
    sample, rows = _rows_with_quotes(lines)
    width = max(usual_width(row for row in rows if isinstance(row, Row)), 2)
    wrapped: list[str] = []
    bare: list[str] = []
    for row in rows:
        if isinstance(row, Skipped):
            return False
        text = "".join(row.cells)
        if len(row.cells) != width and ("\n" in text or "\t" in text):
            return False  # the quotes swallowed a boundary
        raw = "\n".join(sample[row.line - 1 : row.line + text.count("\n")])
        for cell in filter(None, row.cells):
            (wrapped if '"' + cell.replace('"', '""') + '"' in raw else bare).append(cell)
    if any('"' in cell for cell in bare) or any("\n" in c and "\t" in c for c in wrapped):
        return False
    if any(re.search('["\n\t]', cell) for cell in wrapped):
        return True
    everything = all(cell.isdigit() for cell in bare)
    just_commas = all("," in cell for cell in wrapped) and not any("," in cell for cell in bare)
    return bool(wrapped) and (everything or just_commas)


def _rows_with_quotes(lines: Iterator[str]) -> tuple[list[str], list[Row | Skipped]]:
    """The file's start, as lines and as quoted rows, as far as it takes to meet some quotes."""
    sample, quotes = [], 0
    for line in islice(lines, _QUOTING_SAMPLE_LINES):
        sample.append(line)
        quotes += '"' in line
        if quotes > SAMPLE_ROWS:
            break
    end = len(sample)
    sample += islice(lines, MAX_ROW_LINES)  # the last row may go on
    return sample, list(takewhile(lambda row: row.line <= end, _rows(sample, "\t", quoted=True)))
