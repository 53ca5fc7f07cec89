"""tokenize: training shards of text -> shards of tokens, in the same order."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from ... import InputError
from ...data.shards import Tally
from ...data.text.normalization import tidy
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...infra.tracking.tracker import Point
from ...model.tasks import Task
from ...model.vocabulary.tokenizer import WORD_START
from ..dataset_operations.reading import read_shard
from ..dataset_operations.tokenizing import MOST_LABELS, count_labels, load_encoder, write_tokens
from ..runner.executor import Dataset
from ..runner.report import Report, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace
from .clean import Corpus
from .vocab import Vocab

VERSION = 1
# A key of the stored report. Earlier releases, which took a text's own "▁" for a space, lack it.
KEEPS_WORD_START = "keeps U+2581"


@dataclass(frozen=True)
class Tokens:
    """The training text as shards of tokens, and the task, with a classifier's labels."""

    shards: Artifact
    task: Task


@stage(version=VERSION)
def tokenize(workspace: Workspace, corpus: Corpus, vocab: Vocab, task: Task) -> StageResult[Tokens]:
    """Turn the training text into tokens, and report how many there are and what did not fit."""
    tokens = build_tokens(workspace, corpus, vocab, task)
    warnings = _check_held_out_labels(tokens.task.labels, corpus) if tokens.task.labels else []
    report = _report(tokens, corpus)
    report.warnings = warnings + report.warnings
    return StageResult(tokens, report)


def build_tokens(workspace: Workspace, corpus: Corpus, vocab: Vocab, task: Task) -> Tokens:
    """Return the tokens of the training text for this task, from the store or newly made."""
    spec: Spec = {
        "training text": corpus.digest("train"),
        "vocabulary": vocab.sha256,
        "model": {"max_length": vocab.backend.max_length},
    }
    if task.described():
        spec["task"] = task.name
    language_tokens = []  # for each training source
    if vocab.leads:
        directions = corpus.source_directions or [corpus.sides] * len(corpus.weights)
        language_tokens = [vocab.leads[direction] for direction in directions]
        spec["language tokens"] = language_tokens

    make = partial(_write_token_shards, workspace, corpus, vocab, task, language_tokens)
    shards = workspace.cache.build(spec, make)
    # Only such text gets a new key, so that every other stopped run still finds its checkpoint.
    if KEEPS_WORD_START not in shards.json("report.json") and _holds_word_start(corpus):
        shards = workspace.cache.build(spec | {KEEPS_WORD_START: True}, make)
    labels = tuple(shards.json("report.json").get("labels", ()))
    return Tokens(shards, replace(task, labels=labels))


def _holds_word_start(corpus: Corpus) -> bool:
    """Return whether any training text holds "▁", which SentencePiece writes for a space."""
    for name in corpus.shards.names("train/"):
        shard = read_shard(corpus.shards, name)
        for side in ("source", "target"):
            if pc.any(pc.match_substring(shard[side], WORD_START)).as_py():
                return True
    return False


def _write_token_shards(
    workspace: Workspace,
    corpus: Corpus,
    vocab: Vocab,
    task: Task,
    language_tokens: list[list[int]],
    writer: ArtifactWriter,
) -> None:
    """Encode every training shard on the workers, and write a report of the lengths beside them."""
    names = corpus.shards.names("train/")
    max_length = vocab.backend.max_length
    text = workspace.read_shards([partial(read_shard, corpus.shards, name) for name in names])
    task = task.with_labels(partial(_collect_labels, text, corpus))
    encoder = partial(load_encoder, task, vocab.vocabulary, max_length, language_tokens)
    sink = partial(write_tokens, writer.folder, names, max_length)
    written = text.map_on_actors(encoder).write(sink).values()

    dropped = Tally()
    for shard in written:
        writer.files |= shard.files
        dropped.merge(shard.dropped)
    if not writer.files:
        raise corpus.report.after_tokenizing(dropped.rows(), {}).nothing_left()

    histograms = np.sum([shard.histograms for shard in written], axis=0)  # (sides, max_length + 1)
    longest = np.flatnonzero(histograms.any(axis=0))[-1]
    shown = histograms[:, : longest + 1].tolist()
    sides = task.tokenized_sides(corpus.sides)
    summary = {
        "dropped": dropped.rows(),
        "histograms": dict(zip(sides, shown, strict=False)),
        "tokens": sum(shard.tokens for shard in written),
        "labels": task.labels,
        "cut": task.count_truncated(int(histograms[0, -1])),
        KEEPS_WORD_START: True,
    }
    writer.write_json("report.json", summary)


def _collect_labels(text: Dataset, corpus: Corpus) -> tuple[str, ...]:
    """Return the training text's distinct labels in order, or refuse too few or too many."""
    counts: Counter[str] = Counter()
    for shard_counts in text.write(count_labels).values():
        counts.update(shard_counts)
    if 2 <= len(counts) <= min(MOST_LABELS, counts.total() / 2):
        return tuple(sorted(counts))
    examples = ", ".join(repr(label[:30]) for label in list(counts)[:3])
    distinct = f"at least {len(counts):,}" if len(counts) > MOST_LABELS else f"{len(counts):,}"
    raise InputError(
        f"{', '.join(corpus.report.sources[:3])}: {corpus.report.kept:,} texts have "
        f"{distinct} distinct labels, "
        f"such as {examples}. A classifier takes 2 to {MOST_LABELS:,}, with two texts or more "
        "for each on average. `attnflow inspect --task classify` shows what is read."
    )


def _check_held_out_labels(labels: tuple[str, ...], corpus: Corpus) -> list[str]:
    """Return a warning for each held-out set with unknown labels. Refuse one that has no other."""
    warnings = []
    for name, size in corpus.sizes.items():
        _, answers = corpus.held_out(name)
        unseen = Counter(map(tidy, answers))
        for label in labels:
            del unseen[label]
        if not unseen:
            continue
        message = (
            f"{unseen.total():,} of the {size:,} {name} texts have a label that no training "
            f"text has, such as {next(iter(unseen))[:30]!r}, and cannot be right. The "
            f"training text has such labels as {labels[0][:30]!r}."
        )
        if unseen.total() == size:
            raise InputError(message)
        warnings.append(message)
    return warnings


def _report(tokens: Tokens, corpus: Corpus) -> Report:
    """Return the stage's report, with the data report brought up to date."""
    stored = tokens.shards.json("report.json")
    data = corpus.report.after_tokenizing(**stored)
    total = stored.get("tokens") or sum(map(_tokens_in, data.histograms.values()))
    too_long = corpus.report.kept - data.kept

    phrases = [f"{total:,} tokens"]
    if tokens.task.labels:
        phrases.append(f"{len(tokens.task.labels):,} labels")
    if too_long:
        phrases.append(f"{too_long:,} pairs too long, so {data.kept:,} kept")
    if cut := stored.get("cut"):
        phrases.append(f"{cut:,} texts reach model.max_length, and end there")

    report = Report("; ".join(phrases), str(tokens.shards.folder), files=data.files())
    report.metrics = [Point("data/tokens", total), Point("data/dropped/too_many_tokens", too_long)]
    if too_long:  # MLflow shows a figure's last step, and `clean` has logged the first.
        report.metrics.append(Point("data/kept", data.kept, step=1))
    warning = data.warning()
    if warning and not corpus.report.warning():  # Or else `clean` has given it.
        report.warnings.append(warning)
    return report


def _tokens_in(histogram: list[int]) -> int:
    """Return the number of tokens in all texts, given how many texts have each length."""
    return sum(length * count for length, count in enumerate(histogram))
