"""tokenize: training shards of text -> shards of tokens, in the same order."""

import hashlib
from collections import Counter
from functools import partial

import numpy as np

from ... import InputError
from ...data import tokens as pieces
from ...data.shards import Tally, from_parquet, sides, to_parquet
from ...infra.storage.artifact import Artifact, Attempt, Spec
from ...infra.tracking.tracker import Point
from ...model.tasks import TRANSLATE, Task
from ...model.tasks.examples import examples_for
from ...model.vocabulary import Vocabulary, is_paired, tidy
from ..runs.context import Run, stage
from .clean import Corpus

VERSION = 1
MOST_LABELS = 1000


@stage(version=VERSION)
def tokenize(run: Run, corpus: Corpus, vocabulary: bytes) -> Artifact:
    tokens = tokenized(run, run.task, corpus, vocabulary)
    found = tokens.json("report.json")
    run.task = run.recipe.as_task(found.get("labels", ()))
    if run.task.labels:
        _check_held_out_labels(run, corpus)

    report = corpus.report.after_tokenizing(**found)
    report.log(run.tracker)
    total = found.get("tokens") or sum(
        n * count for side in report.histograms.values() for n, count in enumerate(side)
    )
    dropped = corpus.report.kept - report.kept
    run.tracker.points(
        [Point("data/tokens", total), Point("data/dropped/too_many_tokens", dropped)]
    )
    if not corpus.report.warning() and (warning := report.warning()):
        run.warn(warning)
    facts = {
        f"{total:,} tokens": True,
        f"{len(run.task.labels):,} labels": run.task.labels,
        f"{dropped:,} pairs too long": dropped,
        f"{found.get('cut', 0):,} texts reach model.max_length, and end there": found.get("cut"),
    }
    run.report("; ".join(words for words, shown in facts.items() if shown), tokens)
    return tokens


def tokenized(run: Run, task: Task, corpus: Corpus, vocabulary: bytes) -> Artifact:
    spec = {
        "training text": corpus.digest("train"),
        "vocabulary": hashlib.sha256(vocabulary).hexdigest(),
        "model": {"max_length": run.recipe.model.max_length},
    } | ({} if task == TRANSLATE else {"task": task.name})
    return run.build(spec, partial(_make, run, task, corpus, vocabulary))


def _make(run: Run, task: Task, corpus: Corpus, vocabulary: bytes, attempt: Attempt) -> None:
    if task.traits.reads == "labels":
        task = Task(task.name, _labels(corpus))
    max_length = run.recipe.model.max_length
    work = partial(_shard, corpus.shards, task, vocabulary, max_length, attempt)
    dropped, lengths, totals = zip(
        *run.map_into(attempt, work, corpus.shards.names("train/")), strict=True
    )
    tally, counts = Tally(), np.sum(lengths, axis=0)
    for each in dropped:
        tally.merge(each)
    if not attempt.files:
        raise corpus.report.after_tokenizing(tally.rows(), {}).nothing_left()
    shown = counts[:, : np.flatnonzero(counts.any(axis=0))[-1] + 1].tolist()
    names = ("source", "target") if task == TRANSLATE else run.recipe.sides[: 2 - bool(task.labels)]
    report: Spec = {"dropped": tally.rows(), "histograms": dict(zip(names, shown, strict=False))}
    if task != TRANSLATE:
        cut = 0 if task.traits.reads == "documents" else int(counts[0, -1])
        report |= {"tokens": sum(totals), "labels": task.labels, "cut": cut}
    attempt.write_json("report.json", report)


def _labels(corpus: Corpus) -> tuple[str, ...]:
    counts = Counter[str]()
    for name in corpus.shards.names("train/"):
        counts.update(from_parquet(corpus.shards.read(name), ["target"])["target"].to_pylist())
        if len(counts) > MOST_LABELS:
            break
    if not 2 <= len(counts) <= min(MOST_LABELS, counts.total() / 2):
        some = ", ".join(repr(label[:30]) for label in list(counts)[:3])
        raise InputError(
            f"{', '.join(corpus.report.sources[:3])}: {counts.total():,} texts have "
            f"{len(counts):,} distinct labels, such as {some}. A classifier takes 2 to "
            f"{MOST_LABELS:,}, with two texts or more for each on average. "
            "`attnflow inspect --task classify` shows what is read."
        )
    return tuple(sorted(counts))


def _check_held_out_labels(run: Run, corpus: Corpus) -> None:
    for name, size in corpus.sizes.items():
        unseen = Counter(map(tidy, corpus.held_out(name)[1]))
        for label in run.task.labels:
            del unseen[label]
        if unseen:
            message = (
                f"{unseen.total():,} of the {size:,} {name} texts have a label that no training "
                f"text has, such as {next(iter(unseen))[:30]!r}, and cannot be right. The "
                f"training text has such labels as {run.task.labels[0][:30]!r}."
            )
            if unseen.total() == size:
                raise InputError(message)
            run.warn(message)


def _shard(
    corpus: Artifact, task: Task, vocabulary: bytes, max_length: int, attempt: Attempt, name: str
) -> tuple[Tally, np.ndarray, int]:
    shard = from_parquet(corpus.read(name))
    if task != TRANSLATE:
        examples = examples_for(task, Vocabulary(vocabulary), max_length)
        made = pieces.in_rows(shard, examples.rows, max_length)
    elif is_paired(vocabulary):
        encode, (sources, targets) = Vocabulary(vocabulary).encode, sides(shard)
        encoded = encode(sources), encode(targets, target=True)
        made = pieces.keep_fitting(shard, encoded, max_length)
    else:
        made = pieces.tokenize(shard, vocabulary, max_length)
    if len(made.rows):
        attempt.write(name, to_parquet(made.rows))
    return made.tally, made.histograms, made.tokens
