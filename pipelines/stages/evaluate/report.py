"""The run's report, and what is made for it alone."""

from collections.abc import Iterator
from functools import partial

from ....infra.storage.artifact import ArtifactWriter, Spec
from ....infra.storage.folder import Folder
from ....infra.tracking.tracker import Point
from ....model.attention_maps import AttentionMaps
from ....model.metrics import pooled, summary
from ....model.metrics.names import headline, leading
from ...dataset_operations.scoring import example_attention, load_model, with_weights
from ...models.storage import read_model
from ...reports.run import REPORT, Averaging, RunReport
from ...reports.scored import ScoredSet
from ...runner.stage import current_context
from ..average import Model
from ..train import Checkpoints, weights_at
from .scorer import Scorer

ATTENTION = "attention.json"


def write_report(report: RunReport, scorer: Scorer, model: Model, checkpoints: Checkpoints) -> None:
    context = current_context()
    valid = {name: report.sets[name] for name in scorer.corpus.validation_sets}
    spec: Spec = scorer.spec(model.folder.digest(), list(valid)) | {"evaluate": {}}
    report.attention = _attention(scorer, model, spec, *next(iter(valid.items())))
    report.points, report.samples = checkpoints.points(), checkpoints.samples()
    report.places = {name: list(_places(scorer, name)) for name in report.sets}
    report.averaging = _averaging(scorer, model, checkpoints, spec, valid)
    context.tracker.text(REPORT, page := report.page())
    if context.tracker.run_id:  # a dry run has no folder
        Folder.at(context.run.folder).write(REPORT, page.encode())


def _places(scorer: Scorer, name: str) -> Iterator[str]:
    """Of each text that is scored. For a language model, that is a line of a document."""
    sources, _ = scorer.corpus.held_out(name)
    for source, place in zip(sources, scorer.corpus.places(name), strict=True):
        count = 1 if scorer.task.has_targets else len(scorer.task.examples.items([source]))
        for number in range(1, count + 1):
            yield place + f": line {number} of the document there" * (count > 1)


def _attention(
    scorer: Scorer, model: Model, spec: Spec, name: str, scored: ScoredSet
) -> AttentionMaps | None:
    def make(writer: ArtifactWriter) -> None:
        work = partial(
            example_attention,
            partial(read_model, model.folder),
            scorer.decode,
            scorer.corpus.sides_of(name),
        )
        (maps,) = current_context().map(work, [scored.sources])
        writer.write(ATTENTION, (maps.to_json() if maps else "").encode())

    stored = current_context().cache.build(spec | {"attention": True}, make).read(ATTENTION)
    return AttentionMaps.from_json(stored) if stored else None


def _averaging(
    scorer: Scorer,
    model: Model,
    checkpoints: Checkpoints,
    spec: Spec,
    averaged: dict[str, ScoredSet],
) -> Averaging | None:
    """The model beside its last checkpoint. On validation text, since one may choose by it."""
    context, stored = current_context(), checkpoints.files
    name = weights_at(step := stored.json("result.json")["steps"])
    if not scorer.settings.last_checkpoint or name not in stored.files or model.steps == [step]:
        return None

    def make(writer: ArtifactWriter) -> None:
        read = partial(with_weights, model.folder, model.parent, model.lora, stored, name)
        last = partial(load_model, read)
        keys = leading(next(iter(averaged.values())).measurements)
        sets, _ = scorer.score(last, list(averaged), keys)
        alone, together = (
            pooled([each.measurements for each in side.values()], keys) for side in (sets, averaged)
        )
        writer.write_json("scores.json", [summary(alone), summary(together, alone)])

    compared = context.cache.build(spec | {"last checkpoint": stored.files[name].sha256}, make)
    before, after = compared.json("scores.json")
    key = headline(after)
    context.tracker.points([Point(f"averaging/valid_{key}_gain", after[key] - before[key])])
    return Averaging(step, model.how, before, after)
