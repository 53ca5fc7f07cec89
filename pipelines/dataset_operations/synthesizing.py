"""Translating monolingual lines into synthetic pairs, and storing those."""

from collections.abc import Callable

import pyarrow as pa

from ...data.readers import Pair
from ...data.shards import table_of, to_parquet
from ...infra.storage.artifact import Artifact, Miss
from ...model.settings import DecodeSettings
from ..models.storage import read_model

PAIRS = "pairs.parquet"


def load_teacher(
    model: Artifact,
    decode: DecodeSettings,
    direction: tuple[str, str],
    backwards: bool,
    device: str,
) -> Callable[[pa.Table], pa.Table]:
    """Load a translation model, and return a function from lines to synthetic pairs.

    With `backwards`, the translations are the pairs' sources, as in back-translation.
    """
    from ...model.backends.loading import open_model

    translator = open_model(read_model(model), decode, device).in_direction(direction)

    def pair_up(lines: pa.Table) -> pa.Table:
        given = lines["source"].to_pylist()
        translations = [result.text for result in translator.predict_with_details(given)]
        sources = translations if backwards else given
        targets = given if backwards else translations
        return table_of(map(Pair, sources, targets, lines["line"].to_pylist()))

    return pair_up


def publish_piece(misses: list[Miss], piece: int, pairs: pa.Table) -> None:
    """Write one piece of the synthetic pairs to its folder in the store."""
    misses[piece].publish(lambda writer: writer.write(PAIRS, to_parquet(pairs)))
