"""The one Parquet file that has a row for every dropped pair."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ....data.cleaning.dropped import DROPPED_FILE, of_skipped, with_file_names
from ....infra.storage.artifact import Artifact, ArtifactWriter
from ...dataset_operations.cleaning import DROPPED_FOLDER
from ...dataset_operations.reading import SKIPPED_FOLDER, read_shard
from ...runner.workspace import Workspace
from ..ingest import Text

NAME = "dropped.parquet"


def build_dropped_file(workspace: Workspace, corpus: Artifact, training: list[Text]) -> str:
    """Join all that reading skipped and cleaning dropped into one file, and return its path.

    The file is an artifact of its own, since it names the user's files. Moving those changes it,
    and must not clean the corpus again.
    """
    names = [text.name for text in training]

    def make(writer: ArtifactWriter) -> None:
        with (
            writer.local_folder() as folder,
            pq.ParquetWriter(folder / NAME, DROPPED_FILE, compression="zstd") as file,
        ):
            for piece in _pieces(corpus, training):
                file.write_table(with_file_names(piece, names))

    spec = {
        "dropped pairs": corpus.digest(DROPPED_FOLDER),
        "skipped lines": [text.shards.digest(SKIPPED_FOLDER) for text in training],
        "files": names,
    }
    if workspace.run.is_dry_run:  # No later stage reads the file.
        return ""
    return f"{workspace.cache.build_aside(spec, make).folder}/{NAME}"


def _pieces(corpus: Artifact, training: list[Text]) -> Iterator[pa.Table]:
    """Yield the dropped pairs in tables of at most a shard's size."""
    for part, text in enumerate(training):
        for name in text.shards.names(SKIPPED_FOLDER):
            yield of_skipped(read_shard(text.shards, name), part)
    for name in corpus.names(DROPPED_FOLDER):
        yield read_shard(corpus, name)
