"""The operation and the sink of the dataset of `synthesize`."""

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
    from ...model.backends.loading import open_model

    translator = open_model(read_model(model), decode, device).in_direction(direction)

    def pair_up(lines: pa.Table) -> pa.Table:
        made = translator.translate(given := lines["source"].to_pylist())
        sources, targets = (made, given) if backwards else (given, made)
        return table_of(map(Pair, sources, targets, lines["line"].to_pylist()))

    return pair_up


def publish_piece(misses: list[Miss], piece: int, pairs: pa.Table) -> None:
    misses[piece].publish(lambda writer: writer.write(PAIRS, to_parquet(pairs)))
