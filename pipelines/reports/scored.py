"""A set with its answers and counts: all that a report or a comparison needs of it."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from ...data.source import Languages
from ...data.text.normalization import tidy
from ...model.metrics import (
    METRICS,
    Measurement,
    Measurements,
    Scores,
    measure,
    signature_key,
    summary,
)
from ...model.metrics.base import Counts
from ...model.metrics.names import for_one_text, headline, metric_for
from ...model.metrics.references import by_line, has_gaps
from ...model.metrics.text_checks import Audit, audit
from ...model.tasks import Task

LENGTH_GROUPS = 5


class Sentence(NamedTuple):
    """One line of a scored set, with the model's output for it and that output's own score."""

    line: int  # counted from 1
    source: str
    references: list[str]
    translation: str
    score: float


class LengthGroup(NamedTuple):
    """The score of the texts whose lengths are in one range."""

    name: str  # the range, and the number of texts
    score: float
    half_width: float  # of the 95% interval


@dataclass(frozen=True)
class ScoredSet:
    """A held-out set, a model's outputs for it, and their measurements."""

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
        measurements: Measurements,
        terms: Mapping[str, str] | None = None,
    ) -> Self:
        """Make the scored set of any task. Plain text is split into the items that were scored."""
        items = task.examples.items(sources)
        shown = task.item_references(references, answers)
        return cls(items, shown, answers, measurements, terms or {})

    def summary(self, baseline: Measurements | None = None) -> Scores:
        """Return all the set's figures: its scores, and its checks or its confusion matrix.

        With a baseline, each score has the p-value of the paired test against it.
        """
        scores = summary(self.measurements, baseline)
        scores["signature"] = scores[signature_key(headline(scores))]
        scores |= self.checks.shares
        if "macro_f1" in scores:
            scores["confusion"] = self.confusion()
        return scores

    @cached_property
    def checks(self) -> Audit:
        """How well the translations keep tags, numbers and terms. Other outputs are not checked."""
        if "bleu" not in self.measurements:
            return Audit({}, {})
        return audit(self.sources, self.translations, self.terms)

    def sentences(self) -> list[Sentence]:
        """Return the set line by line, each with the score that suits a single text."""
        references = by_line(self.references)
        scores = self.measurements[for_one_text(self.measurements)].by_sentence()
        rows = zip(self.sources, references, self.translations, scores, strict=True)
        return [Sentence(line, *row) for line, row in enumerate(rows, start=1)]

    def by_length(self) -> list[LengthGroup]:
        """Return the main score for groups of texts of similar length.

        BLEU goes by the tokens of the reference, and any other by the characters of the source.
        """
        key = headline(self.measurements)
        if key == "bleu":
            return bleu_by_length(self.measurements[key])
        return _by_length(self.measurements[key], list(map(len, self.sources)))

    def confusion(self) -> dict[str, dict[str, int]]:
        """Return the confusion matrix: for each right label, how often each label was given."""
        matrix: dict[str, dict[str, int]] = {}
        pairs = Counter(zip(map(tidy, self.references[0]), self.translations, strict=True))
        for (gold, given), count in sorted(pairs.items()):
            matrix.setdefault(gold, {})[given] = count
        return matrix

    def files(self, name: str, languages: Languages) -> dict[str, str]:
        """Return the set as the text files that MLflow keeps of it, by their names.

        They outlast the store's copy, which `gc` may free.
        """
        files = {
            _sources_file(name, languages): as_lines(self.sources),
            _translations_file(name, languages): as_lines(self.translations),
        }
        for number, stream in enumerate(self.references, start=1):
            files[_reference_file(name, languages, number)] = as_lines(stream)
        files[f"{name}.counts.json"] = counts_as_json(self.measurements)
        return files

    @classmethod
    def read(
        cls, read: Callable[[str], bytes], name: str, languages: Languages, scores: Scores
    ) -> Self:
        """Read a set back from what `files` gave. Its `scores` hold the signatures."""
        sources = split_lines(read(_sources_file(name, languages)))
        translations = split_lines(read(_translations_file(name, languages)))
        references = [split_lines(read(_reference_file(name, languages, 1)))]
        with suppress(FileNotFoundError):
            for number in itertools.count(2):
                references.append(split_lines(read(_reference_file(name, languages, number))))
        try:
            measurements = measurements_of(json.loads(read(f"{name}.counts.json")), scores)
        except FileNotFoundError:  # The run is from before counts were kept.
            keys = [key for key in METRICS if key in scores and not METRICS[key].needs_model]
            measurements = measure(keys, translations, references, languages.target)
            for key, measurement in measurements.items():
                signature = scores.get(signature_key(key), measurement.signature)
                measurements[key] = replace(measurement, signature=signature)
        if has_gaps(references):  # Earlier releases counted a blank reference as text.
            keys = [key for key in measurements if not metric_for(key).needs_model]
            measurements |= measure(keys, translations, references, languages.target)
        return cls(sources, references, translations, measurements)


def counts_as_json(measurements: Measurements) -> str:
    """Return each metric's counts for each sentence as compact JSON, by the metric's key."""
    counts = {key: measurement.counts for key, measurement in measurements.items()}
    return json.dumps(counts, separators=(",", ":"))


def measurements_of(counts: dict[str, Counts], scores: Scores) -> dict[str, Measurement]:
    """Rebuild measurements from stored counts, and from the signatures among a set's scores."""
    return {
        key: Measurement(metric_for(key), rows, scores[signature_key(key)])
        for key, rows in counts.items()
    }


def bleu_by_length(bleu: Measurement) -> list[LengthGroup]:
    """Return BLEU for groups of sentences, by the number of tokens in their references."""
    return _by_length(bleu, [int(reference_length) for _, reference_length, *_ in bleu.counts])


def _by_length(whole: Measurement, lengths: list[int]) -> list[LengthGroup]:
    """Split a set by these lengths of its texts into groups of about one size, and score each."""
    ordered = sorted(lengths)
    last = len(ordered) - 1
    limits = {ordered[last * (group + 1) // LENGTH_GROUPS] for group in range(LENGTH_GROUPS)}
    groups = []
    shortest = ordered[0]
    for longest in sorted(limits):
        rows = zip(whole.counts, lengths, strict=True)
        counts = [row for row, length in rows if shortest <= length <= longest]
        part = replace(whole, counts=counts)
        span = f"{shortest}–{longest}" if shortest < longest else longest
        _, half_width = part.interval
        groups.append(LengthGroup(f"{span} (n={len(counts):,})", part.score, half_width))
        shortest = longest + 1
    return groups


def as_lines(texts: Sequence[str]) -> str:
    """Join texts into the content of a file, with a line break after each."""
    return "".join(f"{text}\n" for text in texts)


def split_lines(data: bytes) -> list[str]:
    """Split the content of a UTF-8 file into the texts that `as_lines` joined."""
    return data.decode().split("\n")[:-1]


def _sources_file(name: str, languages: Languages) -> str:
    """Return the name of the file of a set's source texts."""
    return f"{name}.source.{languages.source}.txt"


def _translations_file(name: str, languages: Languages) -> str:
    """Return the name of the file of a model's outputs for a set."""
    return f"{name}.{languages.target}.txt"


def _reference_file(name: str, languages: Languages, number: int) -> str:
    """Return the name of the file of one of a set's references, which are numbered from 1."""
    suffix = "" if number == 1 else f"-{number}"
    return f"{name}.reference{suffix}.{languages.target}.txt"
