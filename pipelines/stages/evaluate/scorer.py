"""Scoring any model on a corpus's held-out sets, in one recipe's way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from ....infra.storage.artifact import Artifact, ArtifactWriter, Spec, digest_of
from ....model.metrics import Measurement, Measurements, Outputs, Scores, metric_keys
from ....model.metrics.comet import Comet
from ....model.metrics.names import QUICK, USUAL
from ....model.metrics.references import first_of_each_line
from ....model.metrics.ter_cost import usual_metrics
from ....model.metrics.tokenizers import tokenizer_for
from ....model.settings import DecodeSettings, EvaluateSettings
from ....model.tasks import Task
from ....model.translation.glossary import terms_for
from ....model.translation.translator import VERSION as TEXT_HANDLING
from ...dataset_operations.scoring import (
    BATCH_SENTENCES,
    WARNINGS,
    Loader,
    load_model,
    load_scorer,
    unbatch,
)
from ...models.storage import read_model
from ...recipe.glossary import decode_spec
from ...recipe.schema import non_default
from ...reports.scored import ScoredSet, as_lines, counts_as_json, measurements_of, split_lines
from ...runner.stage import current_context
from ..clean import Corpus


@dataclass(frozen=True)
class Scorer:
    corpus: Corpus
    task: Task
    decode: DecodeSettings
    settings: EvaluateSettings
    needs_ter: bool = False  # for a gate, and so however long it takes

    def spec(self, model_digest: str, names: Sequence[str]) -> Spec:
        def text(name: str) -> str:
            digest, further = self.corpus.digest(name), self.corpus.further_references.get(name)
            return digest_of([digest, further]) if further else digest

        return {
            **({"text handling": TEXT_HANDLING} if self.task.translates else {}),
            "model": model_digest,
            "text": {name: text(name) for name in names},
            "decode": decode_spec(self.decode),
            "evaluate": non_default(self.settings, besides=("last_checkpoint",)),
            "tokenizer": tokenizer_for(self.corpus.sides.target),
        }

    def results(self, model: Artifact, load: Loader | None = None) -> Artifact:
        """Its answers, counts and scores on every set. `load` is for an export."""
        names, load = list(self.corpus.sizes), load or loader_of(model)
        make = partial(self.write, load, names)
        spec = self.spec(model.digest(), names)
        if self.needs_ter and not self._ter_is_quick(names):
            spec |= {"slow TER": True}
        return current_context().cache.build(spec, make)

    def write(
        self, load: Loader, names: list[str], writer: ArtifactWriter, *, only_main: bool = False
    ) -> None:
        settings = self.settings
        sets, noted = self.score(load, names, ["bleu"] if only_main else self.metrics(names))
        if settings.comet and not only_main:
            sets = _with_comet(settings.comet, sets)
        for name, scored in sets.items():
            writer.write(self.file(name), as_lines(scored.translations).encode())
            writer.write(f"counts/{name}.json", counts_as_json(scored.measurements).encode())
        scores = {name: each.summary() for name, each in sets.items()}
        by_length = {name: each.by_length() for name, each in sets.items()}
        writer.write_json("scores.json", {"scores": scores, "by_length": by_length, **noted})

    def score(
        self, load: Loader, names: list[str], metrics: Sequence[str]
    ) -> tuple[dict[str, ScoredSet], dict[str, int]]:
        """The sets, and how many of their texts were too long, or had unknown characters."""
        context, sizes = current_context(), [self.corpus.sizes[name] for name in names]
        # Two batches make a shard, unless there are enough workers for one each.
        rows = BATCH_SENTENCES * (1 + (sum(sizes) > BATCH_SENTENCES * context.cluster.total("CPU")))
        shards: list[tuple[str, dict[str, list[str]]]] = []
        for name, size in zip(names, sizes, strict=True):
            sources, references = self.corpus.with_references(name)
            languages = ([code] * size for code in self.corpus.sides_of(name))
            columns = {str(n): side for n, side in enumerate([*languages, sources, *references])}
            for n in range(0, size, rows):
                shards.append((name, {key: side[n : n + rows] for key, side in columns.items()}))
        how = self.decode, context.device, metrics
        done = (
            context.read_shards([partial(pa.table, shard) for _, shard in shards])
            .map_on_actors(partial(load_scorer, load, *how), context.gpus)
            .collect()
        )
        sets = {
            name: self._scored(
                name, *unbatch(pa.concat_tables(done[n] for n in done if shards[n][0] == name))
            )
            for name in names
        }
        return sets, {key: sum(sum(t[key].to_pylist()) for t in done.values()) for key in WARNINGS}

    def file(self, name: str) -> str:
        return f"{name}.{self.corpus.sides_of(name).target}"

    def stored(self, results: Artifact, name: str, scores: Scores) -> ScoredSet:
        measurements = measurements_of(results.json(f"counts/{name}.json"), scores)
        return self._scored(name, split_lines(results.read(self.file(name))), measurements)

    def metrics(self, names: list[str]) -> list[str]:
        usual = USUAL if self.needs_ter or self._ter_is_quick(names) else QUICK
        return metric_keys(self.settings.paper_bleu, self.settings.tokenized_bleu, usual)

    def _ter_is_quick(self, names: list[str]) -> bool:
        for name in names:
            _, references = self.corpus.with_references(name)
            if "ter" not in usual_metrics(references, self.corpus.sides_of(name).target):
                return False
        return True

    def _scored(self, name: str, answers: list[str], found: Measurements) -> ScoredSet:
        terms = terms_for(self.decode.glossary, self.corpus.sides_of(name).name)
        return ScoredSet.of(self.task, *self.corpus.with_references(name), answers, found, terms)


def loader_of(model: Artifact) -> Loader:
    return partial(load_model, partial(read_model, model))


def _with_comet(model: str, sets: dict[str, ScoredSet]) -> dict[str, ScoredSet]:
    """In one task, since loading its model takes longer than scoring a set."""
    sources = [text for each in sets.values() for text in each.sources]
    outputs = [text for each in sets.values() for text in each.translations]
    reference = [text for each in sets.values() for text in first_of_each_line(each.references)]
    context = current_context()
    work = partial(Measurement.of, Comet(model=model, gpus=context.gpus))
    (whole,) = context.map(work, [Outputs(outputs, [reference], sources=sources)], context.gpus)
    counts, scored = iter(whole.counts), {}
    for name, each in sets.items():
        own = replace(whole, counts=[next(counts) for _ in each.sources])
        scored[name] = replace(each, measurements={**each.measurements, "comet": own})
    return scored
