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
from ...model.folder import VOCABULARY
from ...model.tasks import Task
from ...model.vocabulary.directions import with_lead
from ...model.vocabulary.files import is_plain
from ...model.vocabulary.tokenizer import WORD_START, Tokenizer, load_tokenizer
from .reading import read_shard

MOST_LABELS = 1000


def learn_vocabulary(
    corpus: Artifact,
    settings: VocabSettings,
    roles: Roles | None,
    targets: list[str],
    writer: ArtifactWriter,
) -> None:
    shards = (read_shard(corpus, name) for name in corpus.names("train/"))
    writer.write(VOCABULARY, learn(shards, settings, roles, targets))


def load_encoder(
    task: Task, vocabulary: bytes, longest: int, leads: list[list[int]]
) -> Callable[[pa.Table], pa.Table]:
    """`leads` has the language token of each part of a multilingual corpus."""
    if not task.translates:
        examples = task.examples_for(load_tokenizer(vocabulary), longest)
        return lambda shard: tokens.text_rows(shard, examples.rows)
    tokenizer = load_tokenizer(vocabulary)
    by_side = partial(_by_side, tokenizer)
    in_bulk = tokens.bulk_encoder(vocabulary) if is_plain(vocabulary) else by_side

    def encode(shard: pa.Table) -> pa.Table:
        sources, targets = by_side(shard) if _has_word_start(shard) else in_bulk(shard)
        if leads:
            rows = zip(shard["part"].to_pylist(), sources, strict=True)
            sources = [with_lead(tokenizer, leads[part], source) for part, source in rows]
        return tokens.pair_rows(shard, [sources, targets], longest)

    return encode


def _has_word_start(shard: pa.Table) -> bool:
    """Whether a text holds the character that SentencePiece alone would take for a space."""
    found = (pc.match_substring(shard[side], WORD_START) for side in ("source", "target"))
    return any(pc.any(each).as_py() for each in found)


def _by_side(tokenizer: Tokenizer, shard: pa.Table) -> list[Any]:
    return [tokenizer.encode(side, target=bool(n)) for n, side in enumerate(sides(shard))]


class TokenShard(NamedTuple):
    files: dict[str, Entry]
    dropped: Tally
    histograms: np.ndarray  # (sides, longest + 1); the last bar also counts all that are longer
    tokens: int


def write_tokens(
    folder: Folder, names: list[str], longest: int, shard: int, rows: pa.Table
) -> TokenShard:
    (kept, dropped), name = tokens.drop_too_long(rows), names[shard]
    files = {name: folder.write(name, to_parquet(kept))} if len(kept) else {}
    lengths = tokens.lengths_of(kept)
    histograms = [np.bincount(side.clip(max=longest), minlength=longest + 1) for side in lengths]
    return TokenShard(files, dropped, np.stack(histograms), int(lengths.sum()))


def count_labels(_: int, rows: pa.Table) -> dict[str, int]:
    """Of more labels than a classifier takes, only enough to tell that."""
    counts = rows["target"].value_counts()[: MOST_LABELS + 1].to_pylist()
    return {each["values"]: each["counts"] for each in counts}
