"""tokenize: training shards of text -> shards of tokens, in the same order."""

import hashlib
from functools import partial

import numpy as np

from ...data import vocabulary as pieces
from ...data.shards import Tally, from_parquet, sides, to_parquet
from ...infra.storage.artifact import Artifact, Attempt
from ...infra.tracking.tracker import Point
from ...model.vocabulary import Vocabulary, is_paired
from ..runs.context import Run, stage
from .clean import Corpus


@stage(version=1)
def tokenize(run: Run, corpus: Corpus, vocabulary: bytes) -> Artifact:
    spec = {
        "training text": corpus.digest("train"),
        "vocabulary": hashlib.sha256(vocabulary).hexdigest(),
        "model": {"max_length": run.recipe.model.max_length},
    }
    tokens = run.build(spec, partial(_make, run, corpus, vocabulary))

    report = corpus.report.after_tokenizing(**tokens.json("report.json"))
    report.log(run.tracker)
    total = sum(n * count for side in report.histograms.values() for n, count in enumerate(side))
    dropped = corpus.report.kept - report.kept
    run.tracker.points(
        [Point("data/tokens", total), Point("data/dropped/too_many_tokens", dropped)]
    )
    if not corpus.report.warning() and (warning := report.warning()):
        run.warn(warning)
    run.report(f"{total:,} tokens" + (f"; {dropped:,} pairs too long" if dropped else ""), tokens)
    return tokens


def _make(run: Run, corpus: Corpus, vocabulary: bytes, attempt: Attempt) -> None:
    work = partial(_shard, corpus.shards, vocabulary, run.recipe.model.max_length, attempt)
    results = run.map_into(attempt, work, corpus.shards.names("train/"))
    tally = Tally()
    for dropped, _ in results:
        tally.merge(dropped)
    if not attempt.files:
        raise corpus.report.after_tokenizing(tally.rows(), {}).nothing_left()
    counts = np.sum([histograms for _, histograms in results], axis=0)
    sources, targets = counts[:, : np.flatnonzero(counts.any(axis=0))[-1] + 1].tolist()
    histograms = {"source": sources, "target": targets}
    attempt.write_json("report.json", {"dropped": tally.rows(), "histograms": histograms})


def _shard(
    corpus: Artifact, vocabulary: bytes, max_length: int, attempt: Attempt, name: str
) -> tuple[Tally, np.ndarray]:
    shard = from_parquet(corpus.read(name))
    if is_paired(vocabulary):
        encode, (sources, targets) = Vocabulary(vocabulary).encode, sides(shard)
        encoded = encode(sources), encode(targets, target=True)
        tokenized = pieces.keep_fitting(shard, encoded, max_length)
    else:
        tokenized = pieces.tokenize(shard, vocabulary, max_length)
    if len(tokenized.rows):
        attempt.write(name, to_parquet(tokenized.rows))
    return tokenized.tally, tokenized.histograms
