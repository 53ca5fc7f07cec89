"""Pairs from JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from ... import InputError
from ..source import Languages, ReadOptions
from .columns import SAMPLE_ROWS, Columns, Row, table_pairs
from .languages import SeenTags, label_language
from .records import Pair, Skipped
from .roles import RoleColumns, column_finder
from .text import document_lines, document_text
from .typed_cells import cell_text, pair_from_cells
from .unpack import Document

MAX_JSON_DEPTH = 100
_TWO_JSON_LINES = re.compile(r"\s*[{\[].*[}\]][ \t\r]*\n\s*[{\[]")

NumberedRecord = tuple[int, Any]
"""A record's line or its place in the file, counted from 1, and the record."""


def read_json(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream the pairs of a JSON or JSON Lines file, whose records are objects or arrays.

    People put either suffix on either layout, so the file's start tells which it is.
    """
    columns = column_finder(document.name, options, languages)
    start_of_text = next(document_text(document, options.encoding), "")
    if _TWO_JSON_LINES.match(start_of_text):
        records = _json_lines_records(document, options.encoding)
    else:
        records = _json_document_records(document, options.encoding, columns)
    first = list(islice(records, 1))
    records = chain(first, records)
    if any(isinstance(record, list) for _, record in first):
        rows = (_array_as_row(record, number) for number, record in records)
        return table_pairs(rows, columns, cells_can_shift=True)
    return _pairs_from_objects(records, columns)


def _json_lines_records(document: Document, encoding: str) -> Iterator[NumberedRecord]:
    """Yield the value on each line of a JSON Lines file, with the number of the line."""
    # Numbers stay as they were written.
    parse = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode
    for number, line in enumerate(document_lines(document, encoding), 1):
        try:
            if line.strip():
                yield number, parse(line)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{document.name}:{number}: this is not valid JSON ({error.msg}, at column "
                f"{error.colno})."
            ) from error
        except RecursionError:
            raise _too_deep_error(f"{document.name}:{number}") from None


def _json_document_records(
    document: Document, encoding: str, columns: Columns
) -> Iterator[NumberedRecord]:
    """Yield the numbered records of a JSON file, without holding a top-level array in memory."""
    import ijson

    chunks = (text.encode() for text in document_text(document, encoding))
    events = ijson.basic_parse(ijson.from_iter(chunks), multiple_values=True)
    number = 0
    try:
        for value, is_array_item in _top_level_values(events, document.name):
            # In an item, a list of sentences and a list of summaries are not two columns.
            is_record = is_array_item and isinstance(columns, RoleColumns)
            records = [value] if is_record else _records_within(value, columns)
            for record in records:
                number += 1
                yield number, record
    except (ijson.JSONError, UnicodeDecodeError) as error:  # The latter is half an escaped emoji.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{document.name}: the JSON is not valid at entry {number + 1:,} ({cause})."
        ) from error


def _top_level_values(
    events: Iterable[tuple[str, Any]], file_name: str
) -> Iterator[tuple[Any, bool]]:
    """Build values from ijson's events: each item of a top-level array, or each other top value.

    Each is yielded with whether it is an item of an array.
    """
    from ijson import ObjectBuilder

    builder = ObjectBuilder()
    depth = 0
    value_depth = 0  # at which a value is complete: 1 inside a top-level array, and else 0
    for event, value in events:
        if event.startswith("start"):
            depth += 1
        elif event.startswith("end"):
            depth -= 1
        if depth > MAX_JSON_DEPTH:
            raise _too_deep_error(file_name)
        if (event, depth) in (("start_array", 1), ("end_array", 0)):
            value_depth = depth
            continue
        builder.event(event, value)
        if depth == value_depth:
            yield builder.value, value_depth == 1
            builder = ObjectBuilder()


def _records_within(value: Any, columns: Columns) -> Iterable[Any]:
    """Return the records in {"data": [...]} or {"en": [...], "de": [...]}, or else [value]."""
    if not isinstance(value, dict):
        return [value]
    keys = list(value)
    if positions := columns.find(keys):
        sides = {keys[position]: value[keys[position]] for position in positions}
        return _records_from_columns(sides, columns.file_name) or [value]
    arrays = [field for field in value.values() if field and isinstance(field, list)]
    tables = [array for array in arrays if isinstance(array[0], dict | list)]
    if len(tables) == 1 and not columns.find(list(_flatten(value))):
        return tables[0]
    return [value]


def _records_from_columns(sides: dict[str, Any], file_name: str) -> list[dict[str, Any]]:
    """Turn whole columns, as arrays or as pandas' objects keyed by row number, into records.

    Values of any other kind give no records.
    """
    values = list(sides.values())
    source = values[0]
    target = values[-1]  # Documents have one side.
    if isinstance(source, list) and isinstance(target, list):
        if len(source) != len(target):
            raise InputError(
                f"{file_name}: the source has {len(source):,} entries, the target {len(target):,}."
            )
        return [dict(zip(sides, row, strict=False)) for row in zip(source, target, strict=True)]
    if isinstance(source, dict) and isinstance(target, dict) and all(map(str.isdigit, source)):
        return [{key: side.get(row) for key, side in sides.items()} for row in source | target]
    return []


def _pairs_from_objects(
    records: Iterator[NumberedRecord], columns: Columns
) -> Iterator[Pair | Skipped]:
    """Yield a pair from each JSON object, by its keys. Refuse a file in which none has both."""
    missing_reason = "missing_language"
    if isinstance(columns, RoleColumns):
        missing_reason = "missing_column"
        sample = list(islice(records, SAMPLE_ROWS))
        records = chain(sample, records)
        columns = _with_keys_fixed(columns, sample)
    find = lru_cache(maxsize=256)(columns.find)
    seen_tags = SeenTags(columns.languages)

    @lru_cache(maxsize=256)
    def keeps_script(side: int, label: str) -> bool:
        return seen_tags.keeps_script(side, label_language(label, columns.languages))

    first_labels = None
    has_found_columns = False
    for number, record in records:
        fields = _flatten(record) if isinstance(record, dict) else {}
        labels = tuple(fields)
        first_labels = first_labels or labels
        positions = find(labels)
        if positions is None:
            yield Skipped(missing_reason, number)
            continue
        has_found_columns = True
        source_label = labels[positions.source]
        target_label = labels[positions.target]
        if keeps_script(0, source_label) and keeps_script(1, target_label):
            yield pair_from_cells(fields[source_label], fields[target_label], number, columns)
        else:
            yield Skipped("other_script", number)
    if first_labels is not None and not has_found_columns:
        raise columns.missing_error(first_labels)


def _with_keys_fixed(columns: Columns, sample: Iterable[NumberedRecord]) -> Columns:
    """Return a finder that always takes the best keys among all those of the sampled records.

    Otherwise a record that has no summary would give its title in place of one.
    """
    fields: dict[str, Any] = {}
    for _, record in sample:
        if isinstance(record, dict):
            fields |= _flatten(record)
    keys = list(fields)
    if positions := columns.find(keys):
        return replace(columns, given=(keys[positions.source], keys[positions.target]))
    return columns


def _flatten(record: dict[str, Any], prefix: str = "", depth: int = 3) -> dict[str, Any]:
    """Return a record's fields, with those of nested objects under keys such as translation.en."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            fields |= _flatten(value, f"{prefix}{key}.", depth - 1)
        else:
            fields[prefix + key] = value
    return fields


def _array_as_row(record: Any, number: int) -> Row | Skipped:
    """Return a JSON array as a table's row. A record that is no array of texts is skipped."""
    if not isinstance(record, list):
        return Skipped("not_text", number)
    cells = [cell_text(value) for value in record]
    if None in cells:
        return Skipped("not_text", number)
    return Row([cell or "" for cell in cells], number)


def _too_deep_error(place: str) -> InputError:
    """Return the error for JSON that nests past the limit, in a file or on one of its lines."""
    return InputError(f"{place}: the JSON nests deeper than the limit of {MAX_JSON_DEPTH} levels.")
