"""Scoring any model on a corpus's held-out sets, in one recipe's way."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

import pyarrow as pa

from ....data.text.glossary import terms_for
from ....infra.storage.artifact import Artifact, ArtifactWriter, Spec, digest_of
from ....model.metrics import Measurement, Measurements, Outputs, Scores
from ....model.metrics.comet import Comet
from ....model.metrics.names import MAIN
from ....model.metrics.references import first_of_each_line
from ....model.metrics.tokenizers import tokenizer_for
from ....model.metrics.user_metric import UserMetric
from ....model.prediction import Grounds
from ....model.settings import DecodeSettings, EvaluateSettings
from ....model.tasks import Task
from ....model.tasks.scores import BATCH_SENTENCES, metrics_for
from ....model.translation.translator import VERSION as TEXT_HANDLING
from ...dataset_operations.scoring import (
    Loader,
    count_problems,
    load_model,
    load_scorer,
    merge_grounds,
    merge_results,
    shard_columns,
)
from ...models.storage import read_model
from ...recipe.glossary import decode_spec
from ...recipe.schema import non_default
from ...reports.scored import ScoredSet, as_lines, counts_as_json, measurements_of, split_lines
from ...runner.workspace import Workspace
from ..clean import Corpus

SCORES = "scores.json"  # the file of a result with each set's scores


class Scored(NamedTuple):
    """A model's scored sets by name, and how many of their texts it could not read in full."""

    sets: dict[str, ScoredSet]
    problems: dict[str, int]  # "long" and "unknown"
    grounds: dict[str, list[Grounds]]  # of the confidence in each answer, by set


@dataclass(frozen=True)
class Scorer:
    """The held-out sets of a run, with how a model is decoded on them and what is measured.

    The run's own model, its parent, its exports and its rivals are all scored by one of these.
    """

    corpus: Corpus
    task: Task
    decode: DecodeSettings
    settings: EvaluateSettings
    needs_ter: bool = False  # for a gate or the contest, and so however long it takes
    comet_digests: Mapping[str, str] = field(default_factory=dict)  # of a local checkpoint's files
    user_metrics: Mapping[str, UserMetric] = field(default_factory=dict)
    main_metric: str | None = None  # `registry.metric`

    def decoding(self, decode: DecodeSettings) -> Self:
        """Return the scorer that decodes with these settings.

        For the paper's BLEU, a test set's lines go to the model as they are, as the paper's did.
        """
        return replace(self, decode=decode.unaided() if self.settings.paper_bleu else decode)

    def with_main(self, scores: Scores) -> Scores:
        """Return a set's scores with the note of which is the main one, if the recipe chose it."""
        return scores | {MAIN: self.main_metric} if self.main_metric else scores

    def metrics_spec(self, keys: Sequence[str]) -> Spec:
        """Return the part of a cache key that decides how answers are measured in these metrics."""
        spec: Spec = {"metrics": list(keys), **self._user_metrics_spec(keys)}
        if Comet.key in keys:
            spec["COMET"] = [self.settings.comet, dict(self.comet_digests)]
        return spec

    def _user_metrics_spec(self, keys: Iterable[str]) -> Spec:
        """Return an entry of a cache key for each of these metrics that is the user's."""
        own = [self.user_metrics[key] for key in keys if key in self.user_metrics]
        return {f"metric {metric.key}": metric.signature for metric in own}

    def spec(self, model_digest: str, names: Sequence[str]) -> Spec:
        """Return the part of a cache key that decides a model's answers to these sets."""
        return {
            "text handling": TEXT_HANDLING,
            "model": model_digest,
            "text": {name: self.text_digest(name) for name in names},
            "decode": decode_spec(self.decode),
            "evaluate": non_default(self.settings, besides=("last_checkpoint", "metrics")),
            "tokenizer": tokenizer_for(self.corpus.sides.target),
        }

    def metrics(self, names: Sequence[str]) -> list[str]:
        """Return the keys of the metrics that these sets are all scored with."""
        sets = (
            (self.corpus.with_references(name)[1], self.corpus.sides_of(name).target)
            for name in names
        )
        return metrics_for(self.task, sets, self.settings, self.needs_ter)

    def results(
        self, workspace: Workspace, model: Artifact, load: Loader | None = None
    ) -> Artifact:
        """Return a model's answers, counts and scores on every set, from the store or made now.

        `load` opens the model on a worker, and is given for an export.
        """
        names = list(self.corpus.sizes)
        spec = self.spec(model.digest(), names) | self._user_metrics_spec(self.user_metrics)
        if self.needs_ter and "ter" not in replace(self, needs_ter=False).metrics(names):
            spec |= {"slow TER": True}
        if self.comet_digests:
            spec |= {"COMET's checkpoint": digest_of(dict(self.comet_digests))}

        def make(writer: ArtifactWriter) -> None:
            self.write(workspace, load or loader_of(model), names, self.metrics(names), writer)

        return workspace.cache.build(spec, make)

    def write(
        self,
        workspace: Workspace,
        load: Loader,
        names: list[str],
        metrics: Sequence[str],
        writer: ArtifactWriter,
    ) -> None:
        """Score a model on these sets, and write its answers, their counts and the scores."""
        sets, problems, grounds = self.score(workspace, load, names, metrics)
        for name, scored in sets.items():
            writer.write(self.file(name), as_lines(scored.translations).encode())
            writer.write(f"counts/{name}.json", counts_as_json(scored.measurements).encode())
            writer.write(grounds_file(name), json.dumps(grounds[name]).encode())
        scores = {name: scored.summary() for name, scored in sets.items()}
        by_length = {name: scored.by_length() for name, scored in sets.items()}
        writer.write_json(SCORES, {"scores": scores, "by_length": by_length, **problems})

    def score(
        self, workspace: Workspace, load: Loader, names: list[str], metrics: Sequence[str]
    ) -> Scored:
        """Have the workers answer these sets with the model that `load` opens, and measure that."""
        shards = list(self._shards(names, workspace.total("CPU")))
        on_workers = [key for key in metrics if key != Comet.key and key not in self.user_metrics]
        operation = partial(load_scorer, load, self.decode, workspace.device, on_workers)
        dataset = workspace.read_shards([partial(pa.table, columns) for _, columns in shards])
        results = dataset.map_on_actors(operation, workspace.gpus).collect()
        sets = {}
        grounds = {}
        for name in names:
            of_set = [results[number] for number in sorted(results) if shards[number][0] == name]
            sets[name] = self._scored_set(name, *merge_results(of_set))
            grounds[name] = merge_grounds(of_set)
        if self.settings.comet and Comet.key in metrics:
            sets = _with_comet(workspace, self.settings.comet, sets)
        for key in metrics:
            if key in self.user_metrics:
                sets = self._with_user_metric(workspace, self.user_metrics[key], sets)
        return Scored(sets, count_problems(results.values()), grounds)

    def file(self, name: str) -> str:
        """Return the name of a result's file with the answers to one set, such as `test.de`."""
        return f"{name}.{self.corpus.sides_of(name).target}"

    def read_sets(self, results: Artifact) -> dict[str, ScoredSet]:
        """Read the scored sets back from what `results` has returned."""
        sets = {}
        for name, scores in results.json(SCORES)["scores"].items():
            answers = split_lines(results.read(self.file(name)))
            measurements = measurements_of(results.json(f"counts/{name}.json"), scores)
            sets[name] = self._scored_set(name, answers, measurements)
        return sets

    def text_digest(self, name: str) -> str:
        """Return the digest of a set's text, with any further references that it has."""
        digest = self.corpus.digest(name)
        further = self.corpus.further_references.get(name)
        return digest_of([digest, further]) if further else digest

    def _with_user_metric(
        self, workspace: Workspace, metric: UserMetric, sets: dict[str, ScoredSet]
    ) -> dict[str, ScoredSet]:
        """Return the sets with a user's metric among their measurements. Each takes one task."""
        outputs = [
            Outputs(scored.translations, scored.references, sources=scored.sources)
            for scored in sets.values()
        ]
        extended = {}
        counted = workspace.map(metric.statistics, outputs)
        for (name, scored), statistics in zip(sets.items(), counted, strict=True):
            measurements = {**scored.measurements, metric.key: Measurement(metric, *statistics)}
            extended[name] = replace(scored, measurements=measurements)
        return extended

    def _shards(self, names: list[str], cpus: int) -> Iterator[tuple[str, dict[str, list[str]]]]:
        """Cut these sets into shards for the workers, and yield each one's set and its columns."""
        # Two batches make a shard, unless there are enough workers for one each.
        total = sum(self.corpus.sizes[name] for name in names)
        size = 2 * BATCH_SENTENCES if total > BATCH_SENTENCES * cpus else BATCH_SENTENCES
        for name in names:
            columns = shard_columns(self.corpus.sides_of(name), *self.corpus.with_references(name))
            for start in range(0, self.corpus.sizes[name], size):
                yield name, {key: column[start : start + size] for key, column in columns.items()}

    def _scored_set(self, name: str, answers: list[str], measurements: Measurements) -> ScoredSet:
        """Put a set's own text and glossary terms together with a model's measured answers."""
        sources, references = self.corpus.with_references(name)
        terms = terms_for(self.decode.glossary, self.corpus.sides_of(name).name)
        return ScoredSet.of(self.task, sources, references, answers, measurements, terms)


def grounds_file(name: str) -> str:
    """Return the name of a result's file with the grounds of the confidence in a set's answers."""
    return f"grounds/{name}.json"


def loader_of(model: Artifact) -> Loader:
    """Return the function with which a worker opens a model folder of the store."""
    return partial(load_model, partial(read_model, model))


def _with_comet(
    workspace: Workspace, model: str, sets: dict[str, ScoredSet]
) -> dict[str, ScoredSet]:
    """Return the sets with the scores of this COMET model added to their measurements.

    One task scores them all, since loading the model takes longer than scoring a set.
    """
    outputs = Outputs(
        hypotheses=[text for scored in sets.values() for text in scored.translations],
        references=[
            [text for scored in sets.values() for text in first_of_each_line(scored.references)]
        ],
        sources=[text for scored in sets.values() for text in scored.sources],
    )
    measure = partial(Measurement.of, Comet(model=model, gpus=workspace.gpus))
    (whole,) = workspace.map(measure, [outputs], workspace.gpus)
    rows = iter(whole.counts)
    extended = {}
    for name, scored in sets.items():
        part = replace(whole, counts=list(islice(rows, len(scored.sources))))
        extended[name] = replace(scored, measurements={**scored.measurements, Comet.key: part})
    return extended
