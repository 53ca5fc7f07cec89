"""The reader and the sink that hash the stored training text of an earlier run."""

import numpy as np
import pyarrow as pa

from ...data.cleaning import trained_on
from ...data.cleaning.held_out import keys_of
from ...data.shards import sides
from ...data.source import Languages
from ...infra.storage.artifact import Artifact
from ...infra.storage.folder import Folder
from .reading import read_shard


def read_keys(corpus: Artifact, name: str, roles: Languages) -> pa.Table:
    """Read a training shard, and return the leak keys of both its sides in one column, `key`."""
    sources, targets = sides(read_shard(corpus, name))
    return pa.table({"key": np.concatenate(keys_of(sources, targets, roles))})


def write_keys(scratch: Folder, shard: int, rows: pa.Table) -> str:
    """Write a shard's leak keys to a scratch file, and return that file's name."""
    name = f"{shard}.keys"
    scratch.write(name, trained_on.as_bytes(rows["key"].to_numpy()), durable=False)
    return name
