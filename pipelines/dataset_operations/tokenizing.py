"""Learning a vocabulary, and the operation and the sink of the dataset of `tokenize`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data import tokens
from ...data.settings import VocabSettings
from ...data.shards import Tally, sides, to_parquet
from ...data.source import Roles
from ...data.vocabulary import learn
from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...infra.storage.folder import Entry, Folder
from ...model.tasks import Task
from ...model.vocabulary.directions import with_lead
from ...model.vocabulary.sentencepiece_model import SENTENCEPIECE
from ...model.vocabulary.tokenizer import WORD_START, Tokenizer, Vocabulary
from .reading import read_shard

MOST_LABELS = 1000


def learn_vocabulary(
    corpus: Artifact,
    settings: VocabSettings,
    roles: Roles | None,
    targets: list[str],
    writer: ArtifactWriter,
) -> None:
    """Learn a SentencePiece model from a corpus's training shards, and write it to the store."""
    shards = (read_shard(corpus, name) for name in corpus.names("train/"))
    writer.write(SENTENCEPIECE, learn(shards, settings, roles, targets))


def load_encoder(
    task: Task, vocabulary: Vocabulary, longest: int, leads: list[list[int]]
) -> Callable[[pa.Table], pa.Table]:
    """Return a function from a shard of text to its rows of tokens.

    `leads` has the tokens that ask for the direction of each part of a multilingual corpus.
    """
    tokenizer = vocabulary.tokenizer()
    if make_rows := task.row_maker(tokenizer, longest):
        return lambda shard: tokens.text_rows(shard, make_rows)
    by_side = partial(_by_side, tokenizer)
    model = vocabulary.sentencepiece_model
    in_bulk = tokens.bulk_encoder(model) if model else by_side

    def encode(shard: pa.Table) -> pa.Table:
        sources, targets = by_side(shard) if _has_word_start(shard) else in_bulk(shard)
        if leads:
            rows = zip(shard["part"].to_pylist(), sources, strict=True)
            sources = [with_lead(tokenizer, leads[part], source) for part, source in rows]
        return tokens.pair_rows(shard, [sources, targets], longest)

    return encode


def _has_word_start(shard: pa.Table) -> bool:
    """Return whether a text holds the character that SentencePiece would take for a space."""
    matches = (pc.match_substring(shard[side], WORD_START) for side in ("source", "target"))
    return any(pc.any(column).as_py() for column in matches)


def _by_side(tokenizer: Tokenizer, shard: pa.Table) -> list[Any]:
    """Return the tokens of a shard's sources and those of its targets, text by text."""
    sources, targets = sides(shard)
    return [tokenizer.encode(sources), tokenizer.encode(targets, target=True)]


class TokenShard(NamedTuple):
    """What writing one shard of tokens gave: its file, if it has any rows, and its counts."""

    files: dict[str, Entry]
    dropped: Tally
    histograms: np.ndarray  # (sides, longest + 1). The last bar also counts all that are longer.
    tokens: int


def write_tokens(
    folder: Folder, names: list[str], longest: int, shard: int, rows: pa.Table
) -> TokenShard:
    """Write the rows of a shard that are not too long as a Parquet file, and count them."""
    kept, dropped = tokens.drop_too_long(rows)
    name = names[shard]
    files = {name: folder.write(name, to_parquet(kept))} if len(kept) else {}
    lengths = tokens.lengths_of(kept)
    histograms = [np.bincount(side.clip(max=longest), minlength=longest + 1) for side in lengths]
    return TokenShard(files, dropped, np.stack(histograms), int(lengths.sum()))


def count_labels(_: int, rows: pa.Table) -> dict[str, int]:
    """Count the examples of each label in a shard, up to one more label than a classifier takes."""
    counts = rows["target"].value_counts()[: MOST_LABELS + 1].to_pylist()
    return {entry["values"]: entry["counts"] for entry in counts}
