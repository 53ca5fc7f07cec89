"""The run's HTML report, and what is computed for it alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ....infra.storage.artifact import ArtifactWriter, Spec
from ....model.attention_maps import AttentionMaps
from ....model.metrics import Scores, pooled, summary
from ....model.metrics.names import leading
from ...dataset_operations.scoring import example_attention, load_model, with_weights
from ...models.storage import read_model
from ...reports.data import DataReport
from ...reports.run import Averaging, RunReport
from ...reports.scored import ScoredSet
from ...runner.workspace import Workspace
from ..average import Model
from ..train import Checkpoints, weights_at
from .confidence import Confidence
from .scorer import SCORES, Scorer

ATTENTION = "attention.json"


def run_report(
    workspace: Workspace,
    scorer: Scorer,
    model: Model,
    checkpoints: Checkpoints,
    sets: dict[str, ScoredSet],
    scores: dict[str, Scores],
    by_length: dict[str, list[Any]],
    data: DataReport,
    confidence: Confidence,
) -> RunReport:
    """Gather a run's HTML report. This computes an attention map and scores the last checkpoint."""
    valid = {name: sets[name] for name in scorer.corpus.validation_sets}
    # Neither of those two depends on which further metrics the recipe asks for.
    spec: Spec = scorer.spec(model.folder.digest(), list(valid)) | {"evaluate": {}}
    return RunReport(
        sets,
        by_length,
        data,
        places={name: list(_places(scorer, name)) for name in sets},
        name=workspace.run.name,
        description=workspace.run.recipe["description"],
        command=workspace.run.command,
        scores=scores,
        points=checkpoints.points(),
        samples=checkpoints.samples(),
        attention=_attention(workspace, scorer, model, spec, valid),
        averaging=_averaging(workspace, scorer, model, checkpoints, spec, valid),
        asks_for_averaging=scorer.settings.last_checkpoint,
        rankings=confidence.rankings,
        is_confidence_fitted=confidence.fit is not None,
    )


def _places(scorer: Scorer, name: str) -> Iterator[str]:
    """Yield the file and line that each scored text of a set was read from.

    A language model is scored on each line of a document, and that line is named too.
    """
    sources, _ = scorer.corpus.held_out(name)
    for source, place in zip(sources, scorer.corpus.places(name), strict=True):
        lines = len(scorer.task.examples.items([source]))
        if lines == 1:
            yield place
        else:
            yield from (f"{place}: line {line + 1} of the document there" for line in range(lines))


def _attention(
    workspace: Workspace, scorer: Scorer, model: Model, spec: Spec, valid: dict[str, ScoredSet]
) -> AttentionMaps | None:
    """Return the model's attention on one text of the first validation set, if it can be drawn."""
    name, scored = next(iter(valid.items()))

    def make(writer: ArtifactWriter) -> None:
        read = partial(read_model, model.folder)
        attend = partial(example_attention, read, scorer.decode, scorer.corpus.sides_of(name))
        (maps,) = workspace.map(attend, [scored.sources])
        writer.write(ATTENTION, maps.to_json().encode() if maps else b"")

    stored = workspace.cache.build(spec | {"attention": True}, make).read(ATTENTION)
    return AttentionMaps.from_json(stored) if stored else None


def _averaging(
    workspace: Workspace,
    scorer: Scorer,
    model: Model,
    checkpoints: Checkpoints,
    spec: Spec,
    valid: dict[str, ScoredSet],
) -> Averaging | None:
    """Compare the averaged model with its last checkpoint, unless it is that or none is asked for.

    Only validation text is used, since one may choose between the two by the result.
    """
    stored = checkpoints.files
    last_step = stored.json("result.json")["steps"]
    file = weights_at(last_step)
    is_last_checkpoint = model.steps == [last_step]
    if is_last_checkpoint or not scorer.settings.last_checkpoint or file not in stored.files:
        return None

    keys = leading(scorer.with_main(dict(next(iter(valid.values())).measurements)))
    if scorer.main_metric:
        spec = spec | scorer.metrics_spec(keys)

    def make(writer: ArtifactWriter) -> None:
        read = partial(with_weights, model.folder, checkpoints.start, model.lora, stored, file)
        sets = scorer.score(workspace, partial(load_model, read), list(valid), keys).sets
        last = pooled([scored.measurements for scored in sets.values()], keys)
        averaged = pooled([scored.measurements for scored in valid.values()], keys)
        writer.write_json(SCORES, [summary(last), summary(averaged, last)])

    compared = workspace.cache.build(spec | {"last checkpoint": checkpoints.digest(file)}, make)
    before, after = compared.json(SCORES)
    return Averaging(last_step, model.how, before, scorer.with_main(after))
