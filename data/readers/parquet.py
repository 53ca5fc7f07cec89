"""Parquet."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from ... import InputError
from ..source import Languages, ReadOptions
from .cells import typed_entry
from .records import Pair, Skipped
from .roles import columns_of
from .unpack import Document


def read_parquet(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    columns = columns_of(document.name, options, languages)
    with document.open_seekable() as stream:
        try:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            document.check_unpacked_size(unpacked, document.file.path.stat().st_size)
            labels = file.schema_arrow.empty_table().flatten().column_names
            if (positions := columns.find(labels)) is None:
                raise columns.missing(labels)
            wanted = [labels[position] for position in positions]
            batches = file.iter_batches(
                4096, columns=list(dict.fromkeys(wanted)), use_threads=False
            )
            tables = (pa.table(batch).flatten() for batch in batches)
            rows = chain.from_iterable(
                zip(*(table[label].to_pylist() for label in wanted), strict=True)
                for table in tables
            )
            for number, (source, target) in enumerate(rows, 1):
                yield typed_entry(source, target, number, columns)
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(
                f"{document.name}: this is not Parquet, or it is cut short or damaged ({error})."
            ) from error
