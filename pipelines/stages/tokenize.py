"""tokenize: training shards of text -> shards of tokens, in the same order."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ... import InputError
from ...data.shards import Tally
from ...data.text.normalization import tidy
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...infra.tracking.tracker import Point
from ...model.tasks import Task
from ..dataset_operations.reading import read_shard
from ..dataset_operations.tokenizing import MOST_LABELS, count_labels, load_encoder, write_tokens
from ..runner.stage import current_context, stage
from .clean import Corpus
from .vocab import Vocab

if TYPE_CHECKING:
    from ...infra.cluster.datasets import ShardDataset

VERSION = 1


@dataclass(frozen=True)
class Tokens:
    shards: Artifact
    task: Task  # a classifier's now has its labels


@stage(version=VERSION)
def tokenize(corpus: Corpus, vocab: Vocab, task: Task) -> Tokens:
    context, tokens = current_context(), tokenized(corpus, vocab, task)
    if labels := tokens.task.labels:
        _check_held_out_labels(tokens.task, corpus)

    report = corpus.report.after_tokenizing(**(found := tokens.shards.json("report.json")))
    report.log(context.tracker)
    total = found.get("tokens") or sum(
        n * count for side in report.histograms.values() for n, count in enumerate(side)
    )
    dropped = corpus.report.kept - report.kept
    context.tracker.points(
        [Point("data/tokens", total), Point("data/dropped/too_many_tokens", dropped)]
    )
    if dropped:  # MLflow shows a figure's last step, and `clean` has logged the first
        context.tracker.points([Point("data/kept", report.kept, step=1)])
    if not corpus.report.warning() and (warning := report.warning()):
        context.log.warn(warning)
    facts = {
        f"{total:,} tokens": True,
        f"{len(labels):,} labels": labels,
        f"{dropped:,} pairs too long, so {report.kept:,} kept": dropped,
        f"{found.get('cut', 0):,} texts reach model.max_length, and end there": found.get("cut"),
    }
    context.log.report("; ".join(words for words, shown in facts.items() if shown), tokens.shards)
    return tokens


def tokenized(corpus: Corpus, vocab: Vocab, task: Task) -> Tokens:
    spec: Spec = {
        "training text": corpus.digest("train"),
        "vocabulary": vocab.sha256,
        "model": {"max_length": vocab.model.max_length},
    } | ({} if task.translates else {"task": task.name})
    directions = corpus.source_directions or [corpus.sides] * len(corpus.weights)
    leads = [vocab.leads[each] for each in directions] if vocab.leads else []
    spec |= {"language tokens": leads} if leads else {}
    shards = current_context().cache.build(spec, partial(_make, corpus, vocab, task, leads))
    return Tokens(shards, replace(task, labels=tuple(shards.json("report.json").get("labels", ()))))


def _make(
    corpus: Corpus, vocab: Vocab, task: Task, leads: list[list[int]], writer: ArtifactWriter
) -> None:
    names, longest, tally = corpus.shards.names("train/"), vocab.model.max_length, Tally()
    text = current_context().read_shards([partial(read_shard, corpus.shards, n) for n in names])
    if task.has_labels:
        task = replace(task, labels=_labels(text, corpus))
    tokens = text.map_on_actors(partial(load_encoder, task, vocab.serialized, longest, leads))
    written = tokens.write(partial(write_tokens, writer.folder, names, longest)).values()
    for each in written:
        writer.files |= each.files
        tally.merge(each.dropped)
    if not writer.files:
        raise corpus.report.after_tokenizing(tally.rows(), {}).nothing_left()

    counts = np.sum([each.histograms for each in written], axis=0)
    shown = counts[:, : np.flatnonzero(counts.any(axis=0))[-1] + 1].tolist()
    sides = ("source", "target") if task.translates else corpus.sides[: 2 - bool(task.labels)]
    report: Spec = {"dropped": tally.rows(), "histograms": dict(zip(sides, shown, strict=False))}
    if not task.translates:
        cut = int(counts[0, -1]) if task.has_targets else 0
        report |= {"tokens": sum(e.tokens for e in written), "labels": task.labels, "cut": cut}
    writer.write_json("report.json", report)


def _labels(text: "ShardDataset", corpus: Corpus) -> tuple[str, ...]:
    counts = sum(map(Counter, text.write(count_labels).values()), Counter[str]())
    if not 2 <= len(counts) <= min(MOST_LABELS, counts.total() / 2):
        some = ", ".join(repr(label[:30]) for label in list(counts)[:3])
        raise InputError(
            f"{', '.join(corpus.report.sources[:3])}: {corpus.report.kept:,} texts have "
            f"{'at least ' * (len(counts) > MOST_LABELS)}{len(counts):,} distinct labels, "
            f"such as {some}. A classifier takes 2 to {MOST_LABELS:,}, with two texts or more "
            "for each on average. `attnflow inspect --task classify` shows what is read."
        )
    return tuple(sorted(counts))


def _check_held_out_labels(task: Task, corpus: Corpus) -> None:
    for name, size in corpus.sizes.items():
        unseen = Counter(map(tidy, corpus.held_out(name)[1]))
        for label in task.labels:
            del unseen[label]
        if unseen:
            message = (
                f"{unseen.total():,} of the {size:,} {name} texts have a label that no training "
                f"text has, such as {next(iter(unseen))[:30]!r}, and cannot be right. The "
                f"training text has such labels as {task.labels[0][:30]!r}."
            )
            if unseen.total() == size:
                raise InputError(message)
            current_context().log.warn(message)
