"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from ... import InputError
from ..source import Languages, ReadOptions
from .cells import text_of, typed_entry
from .columns import SAMPLE_ROWS, Columns, Row, table_pairs
from .languages import SeenTags, label_language
from .records import Pair, Skipped
from .roles import RoleColumns, columns_of
from .text import document_lines, document_text
from .unpack import Document

MAX_JSON_DEPTH = 100
_TWO_JSON_LINES = re.compile(r"\s*[{\[].*[}\]][ \t\r]*\n\s*[{\[]")


def read_json(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Either suffix is put on either layout, so the first line tells which this is."""
    columns = columns_of(document.name, options, languages)
    if _TWO_JSON_LINES.match(next(document_text(document, options.encoding), "")):
        records = _json_lines(document, options.encoding)
    else:
        records = _json_document(document, options.encoding, columns)
    start = list(islice(records, 1))
    records = chain(start, records)
    if start and isinstance(start[0][1], list):
        rows = (_array_row(record, number) for number, record in records)
        return table_pairs(rows, columns, cells_can_shift=True)
    return _record_pairs(records, columns)


def _json_lines(document: Document, encoding: str) -> Iterator[tuple[int, Any]]:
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
            raise _too_deep(f"{document.name}:{number}") from None


def _json_document(
    document: Document, encoding: str, columns: Columns
) -> Iterator[tuple[int, Any]]:
    import ijson

    texts = (text.encode() for text in document_text(document, encoding))
    events = ijson.basic_parse(ijson.from_iter(texts), multiple_values=True)
    number = 0
    try:
        for value, is_item in _values(events, document.name):
            # In an item, a list of sentences and a list of summaries are not two columns.
            is_record = is_item and isinstance(columns, RoleColumns)
            for record in [value] if is_record else _unwrap(value, columns):
                number += 1
                yield number, record
    except (ijson.JSONError, UnicodeDecodeError) as error:  # the latter: half an escaped emoji
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{document.name}: the JSON is not valid at entry {number + 1:,} ({cause})."
        ) from error


def _values(events: Iterable[tuple[str, Any]], name: str) -> Iterator[tuple[Any, bool]]:
    """The items of a top-level array one at a time, or else the top-level values; and which."""
    from ijson import ObjectBuilder

    builder, depth, floor = ObjectBuilder(), 0, 0
    for event, value in events:
        depth += event.startswith("start") - event.startswith("end")
        if depth > MAX_JSON_DEPTH:
            raise _too_deep(name)
        if (event, depth) in (("start_array", 1), ("end_array", 0)):
            floor = depth
            continue
        builder.event(event, value)
        if depth == floor:
            yield builder.value, bool(floor)
            builder = ObjectBuilder()


def _unwrap(value: Any, columns: Columns) -> Iterable[Any]:
    """The records in {"data": [...]}, in {"en": [...], "de": [...]}, or else the value itself."""
    if not isinstance(value, dict):
        return [value]
    keys = list(value)
    if positions := columns.find(keys):
        sides = {keys[position]: value[keys[position]] for position in positions}
        return _transpose(sides, columns.name) or [value]
    arrays = [item for item in value.values() if item and isinstance(item, list)]
    tables = [array for array in arrays if isinstance(array[0], dict | list)]
    return tables[0] if len(tables) == 1 and not columns.find(list(_flatten(value))) else [value]


def _transpose(sides: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Records from two whole columns: arrays, or pandas' objects keyed by row number."""
    source, target = (list(sides.values())[at] for at in (0, -1))  # documents have one side
    if isinstance(source, list) and isinstance(target, list):
        if len(source) != len(target):
            raise InputError(
                f"{name}: the source has {len(source):,} entries, the target {len(target):,}."
            )
        return [dict(zip(sides, row, strict=False)) for row in zip(source, target, strict=True)]
    if isinstance(source, dict) and isinstance(target, dict) and all(map(str.isdigit, source)):
        return [{key: side.get(row) for key, side in sides.items()} for row in source | target]
    return []


def _record_pairs(records: Iterable[tuple[int, Any]], columns: Columns) -> Iterator[Pair | Skipped]:
    if isinstance(columns, RoleColumns):  # or a record with no summary would give its title
        start = list(islice(records := iter(records), SAMPLE_ROWS))
        records = chain(start, records)
        known = list({key: 0 for _, r in start if isinstance(r, dict) for key in _flatten(r)})
        if chosen := columns.find(known):
            columns = replace(columns, given=tuple(known[at] for at in chosen))
    find = lru_cache(maxsize=256)(columns.find)
    first_labels, found, seen = None, False, SeenTags(columns.languages)

    @lru_cache(maxsize=256)
    def keeps_script(side: int, label: str) -> bool:
        return seen.keeps_script(side, label_language(label, columns.languages))

    for number, record in records:
        fields = _flatten(record) if isinstance(record, dict) else {}
        labels = tuple(fields)
        first_labels = first_labels or labels
        if positions := find(labels):
            found = True
            source, target = (fields[labels[position]] for position in positions)
            if keeps_script(0, labels[positions[0]]) and keeps_script(1, labels[positions[1]]):
                yield typed_entry(source, target, number, columns)
            else:
                yield Skipped("other_script", number)
        else:
            yield Skipped(
                f"missing_{'column' if isinstance(columns, RoleColumns) else 'language'}", number
            )
    if first_labels is not None and not found:
        raise columns.missing(first_labels)


def _flatten(record: dict[str, Any], prefix: str = "", depth: int = 3) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            fields |= _flatten(value, f"{prefix}{key}.", depth - 1)
        else:
            fields[prefix + key] = value
    return fields


def _array_row(record: Any, number: int) -> Row | Skipped:
    cells = [text_of(value) for value in record] if isinstance(record, list) else [None]
    if None in cells:
        return Skipped("not_text", number)
    return Row([cell or "" for cell in cells], number)


def _too_deep(place: str) -> InputError:
    return InputError(f"{place}: the JSON nests deeper than the limit of {MAX_JSON_DEPTH} levels.")
