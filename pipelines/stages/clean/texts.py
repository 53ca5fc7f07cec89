"""Look-ups among the ingested texts that `clean` is given."""

import pyarrow as pa

from .... import InputError
from ....data.shards import PAIRS
from ....data.source import Languages
from ...dataset_operations.cleaning import read_pairs
from ...reports.data import DataReport, Row
from ...reports.directions import part_name
from ..ingest import Text


def texts_of(name: str, texts: list[Text]) -> list[Text]:
    """Return the texts that belong to a set, or to one direction of a set."""
    return [text for text in texts if name in (text.set, part_name(text.set, text.direction))]


def read_set(name: str, texts: list[Text]) -> pa.Table:
    """Read all pairs of a set, or of one direction of a set, into one table."""
    shards = [
        read_pairs(text.shards, shard, text.swapped)
        for text in texts_of(name, texts)
        for shard in text.shards.names("pairs/")
    ]
    if not shards:
        raise InputError(f"The {name} set is empty. `attnflow inspect` shows what is read.")
    return pa.concat_tables([PAIRS.empty_table(), *shards])


def data_report(training: list[Text], cleaned: list[Row], sides: Languages) -> DataReport:
    """Return the data report: the rows that reading skipped, and then the counts of cleaning."""
    skipped = [row | {"part": part} for part, text in enumerate(training) for row in text.skipped]
    names = [text.name for text in training]
    languages = ("", "") if training[0].direction else sides
    return DataReport(names, skipped + cleaned, unit=sides.unit, languages=languages)
