"""Pairs from Parquet files."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ... import InputError
from ..source import Languages, ReadOptions
from .records import Pair, Skipped
from .roles import column_finder
from .typed_cells import pair_from_cells
from .unpack import Document

_BATCH_ROWS = 4096


def read_parquet(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream the pairs of a Parquet file. Only the two wanted columns are read."""
    columns = column_finder(document.name, options, languages)
    with document.open_seekable() as stream:
        try:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            row_groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked_bytes = sum(group.total_byte_size for group in row_groups)
            document.check_unpacked_size(unpacked_bytes, document.file.path.stat().st_size)
            labels = file.schema_arrow.empty_table().flatten().column_names
            positions = columns.find(labels)
            if positions is None:
                raise columns.missing_error(labels)
            rows = _read_cells(file, labels[positions.source], labels[positions.target])
            for number, (source, target) in enumerate(rows, 1):
                yield pair_from_cells(source, target, number, columns)
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(
                f"{document.name}: this is not Parquet, or it is cut short or damaged ({error})."
            ) from error


def _read_cells(
    file: pq.ParquetFile, source_label: str, target_label: str
) -> Iterator[tuple[object, object]]:
    """Yield each row's cells in two columns, which may be nested, as translation.en is."""
    labels = [source_label] if source_label == target_label else [source_label, target_label]
    for batch in file.iter_batches(_BATCH_ROWS, columns=labels, use_threads=False):
        table = pa.table(batch).flatten()
        sources = table[source_label].to_pylist()
        targets = table[target_label].to_pylist()
        yield from zip(sources, targets, strict=True)
