"""Part of evaluate: the run's report, and what is made for it alone."""

from dataclasses import replace
from functools import partial
from typing import Any

from ...infra.storage.artifact import Artifact, Attempt, Spec
from ...infra.storage.folder import Folder
from ...infra.tracking.tracker import Point
from ...model.attention_maps import AttentionMaps
from ...model.folder import ModelFolder
from ...model.scoring import summary
from ...model.tasks.figures import headline, leading
from ..evaluation import Part, attention_for_one, score_model
from ..reports.data import DataReport
from ..reports.run import REPORT, Averaging, RunReport
from ..reports.scored import ScoredSet
from ..runs.context import Run
from .train import SAMPLES, weights_at

ATTENTION = "attention.json"


def write_report(
    run: Run,
    model: Artifact,
    checkpoints: Artifact,
    spec: Spec,
    sets: dict[str, ScoredSet],
    by_length: dict[str, list[Any]],
    data: DataReport,
    valid: Part,
) -> None:
    """`spec` stands for the model, the validation text, and how it is decoded and scored."""
    report = RunReport(run.record, sets, by_length, data)
    report.attention = _attention(run, model, spec, sets["valid"].sources)
    report.points = [Point(*point) for point in checkpoints.json("curves.json")]
    report.samples = checkpoints.json(SAMPLES) if SAMPLES in checkpoints.files else []
    report.averaging = _averaging(run, model, checkpoints, spec, valid, sets["valid"])
    page = report.page()
    run.tracker.text(REPORT, page)
    if run.tracker.run_id:  # a dry run has no folder
        Folder.at(run.record.folder).write(REPORT, page.encode())


def _attention(run: Run, model: Artifact, spec: Spec, sources: list[str]) -> AttentionMaps | None:
    def make(attempt: Attempt) -> None:
        work = partial(
            attention_for_one, partial(ModelFolder.read, model.read), run.recipe.scoring_decode
        )
        (maps,) = run.map(work, [sources])
        attempt.write(ATTENTION, (maps.to_json() if maps else "").encode())

    stored = run.build(spec | {"attention": True}, make).read(ATTENTION)
    return AttentionMaps.from_json(stored) if stored else None


def _averaging(
    run: Run, model: Artifact, checkpoints: Artifact, spec: Spec, valid: Part, averaged: ScoredSet
) -> Averaging | None:
    """The model beside its last checkpoint. On validation text, since one may choose by it."""
    step = checkpoints.json("result.json")["steps"]
    name, made = weights_at(step), run.record.stages["average"]
    is_another = name in checkpoints.files and made.facts.get("steps") != [step]
    if not (run.recipe.evaluate.last_checkpoint and is_another):
        return None

    def last() -> ModelFolder:
        return replace(ModelFolder.read(model.read), weights=checkpoints.read(name))

    def make(attempt: Attempt) -> None:
        sets, _ = score_model(run, last, [valid], leading(averaged.measurements))
        alone = sets["valid"].measurements
        together = {key: averaged.measurements[key] for key in alone}
        attempt.write_json("scores.json", [summary(alone), summary(together, alone)])

    compared = run.build(spec | {"last checkpoint": checkpoints.files[name].sha256}, make)
    before, after = compared.json("scores.json")
    key = headline(after)
    run.tracker.points([Point(f"averaging/valid_{key}_gain", after[key] - before[key])])
    return Averaging(step, made.summary, before, after)
