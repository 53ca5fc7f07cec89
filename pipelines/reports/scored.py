"""A set with its answers and counts: all that a report or a comparison needs of it."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from ...data.source import Languages
from ...data.text.normalization import tidy
from ...model.metrics import (
    Measurement,
    Measurements,
    Scores,
    joined,
    measure,
    signature_key,
    summary,
)
from ...model.metrics.metrics import Counts
from ...model.metrics.names import for_one_text, headline
from ...model.metrics.references import by_line, has_gaps
from ...model.metrics.text_checks import Audit, audit
from ...model.tasks import Task
from .presentation import TITLES

LENGTH_GROUPS = 5
FROM_A_MODEL = ("comet", "loss", "perplexity", "bits_per_byte")  # the text alone does not give them


class Sentence(NamedTuple):
    line: int
    source: str
    references: list[str]
    translation: str
    score: float


@dataclass(frozen=True)
class ScoredSet:
    sources: list[str]
    references: list[list[str]]
    translations: list[str]
    measurements: Measurements
    terms: Mapping[str, str] = field(default_factory=dict)  # of the glossary that was used

    @classmethod
    def of(
        cls,
        task: Task,
        sources: list[str],
        references: list[list[str]],
        answers: list[str],
        found: Measurements,
        terms: Mapping[str, str] | None = None,
    ) -> Self:
        if task.has_targets:
            return cls(sources, references, answers, found, terms or {})
        return cls(task.examples.items(sources), [answers], answers, found)

    def summary(self, baseline: Measurements | None = None) -> Scores:
        scores = summary(self.measurements, baseline)
        scores["signature"] = scores[signature_key(headline(scores))]
        scores |= self.fidelity.shares
        return scores | ({"confusion": self.confusion()} if "macro_f1" in scores else {})

    @cached_property
    def fidelity(self) -> Audit:
        translates = "bleu" in self.measurements
        return audit(self.sources, self.translations, self.terms) if translates else Audit({}, {})

    def sentences(self) -> list[Sentence]:
        references = by_line(self.references)
        scores = self.measurements[for_one_text(self.measurements)].by_sentence()
        rows = zip(self.sources, references, self.translations, scores, strict=True)
        return [Sentence(line, *row) for line, row in enumerate(rows, start=1)]

    def by_length(self) -> list[tuple[str, float, float]]:
        """BLEU by the reference's tokens, or another headline by the text's characters."""
        main = self.measurements[headline(self.measurements)]
        if main.key == "bleu":
            return bleu_by_length(main)
        return _by_length(main, list(map(len, self.sources)))

    def confusion(self) -> dict[str, dict[str, int]]:
        """For each right label, how often each label was given."""
        matrix: dict[str, dict[str, int]] = {}
        pairs = Counter(zip(map(tidy, self.references[0]), self.translations, strict=True))
        for (right, given), count in sorted(pairs.items()):
            matrix.setdefault(right, {})[given] = count
        return matrix

    def files(self, name: str, languages: Languages) -> dict[str, str]:
        """As MLflow keeps it. It outlasts the store's copy, which `gc` may free."""
        names = _names(name, languages, len(self.references))
        texts = map(lines, [self.sources, self.translations, *self.references])
        counts = {f"{name}.counts.json": counts_as_json(self.measurements)}
        return dict(zip(names, texts, strict=True)) | counts

    @classmethod
    def read(
        cls, read: Callable[[str], bytes], name: str, languages: Languages, scores: Scores
    ) -> Self:
        sources, translations = (split_lines(read(each)) for each in _names(name, languages, 0))
        references = [split_lines(read(_reference_name(name, languages, 1)))]
        with suppress(FileNotFoundError):
            for number in itertools.count(2):
                references.append(split_lines(read(_reference_name(name, languages, number))))
        try:
            measurements = measurements_of(json.loads(read(f"{name}.counts.json")), scores)
        except FileNotFoundError:  # a run from before counts were kept
            keys = [key for key in TITLES if key in scores]
            measurements = {
                key: replace(each, signature=scores.get(signature_key(key), each.signature))
                for key, each in measure(keys, translations, references, languages.target).items()
            }
        if has_gaps(references):  # which earlier releases counted as text
            counted = [key for key in measurements if key not in FROM_A_MODEL]
            measurements |= measure(counted, translations, references, languages.target)
        return cls(sources, references, translations, measurements)


def pooled(parts: Sequence[Measurements], keys: Iterable[str]) -> Measurements:
    """Those of several batches or sets as one, such as the directions of a multilingual model."""
    return {key: joined([part[key] for part in parts]) for key in keys}


def counts_as_json(measurements: Measurements) -> str:
    counts = {key: each.counts for key, each in measurements.items()}
    return json.dumps(counts, separators=(",", ":"))


def measurements_of(counts: dict[str, Counts], scores: Scores) -> dict[str, Measurement]:
    return {key: Measurement(key, rows, scores[signature_key(key)]) for key, rows in counts.items()}


def bleu_by_length(bleu: Measurement) -> list[tuple[str, float, float]]:
    return _by_length(bleu, [int(row[1]) for row in bleu.counts])


def _by_length(whole: Measurement, lengths: list[int]) -> list[tuple[str, float, float]]:
    """Groups of about equal size: their name, score and interval."""
    ordered = sorted(lengths)
    ends = {ordered[(len(ordered) - 1) * (n + 1) // LENGTH_GROUPS] for n in range(LENGTH_GROUPS)}
    groups, first = [], ordered[0]
    for last in sorted(ends):
        rows = [row for row, n in zip(whole.counts, lengths, strict=True) if first <= n <= last]
        part, span = replace(whole, counts=rows), f"{first}–{last}" if first < last else last
        groups.append((f"{span} (n={len(rows):,})", part.score, part.interval[1]))
        first = last + 1
    return groups


def lines(texts: Sequence[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def split_lines(data: bytes) -> list[str]:
    return data.decode().split("\n")[:-1]


def _names(name: str, languages: Languages, references: int) -> list[str]:
    source, target = languages
    others = [_reference_name(name, languages, number) for number in range(1, references + 1)]
    return [f"{name}.source.{source}.txt", f"{name}.{target}.txt", *others]


def _reference_name(name: str, languages: Languages, number: int) -> str:
    suffix = "" if number == 1 else f"-{number}"
    return f"{name}.reference{suffix}.{languages.target}.txt"
