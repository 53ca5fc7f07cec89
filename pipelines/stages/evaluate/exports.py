"""The exports that a recipe asks for, made, scored and logged like the model."""

from functools import partial
from typing import TYPE_CHECKING, Any

from ....infra.storage.artifact import Artifact
from ....infra.tracking.tracker import Point
from ....model.export.formats import Export
from ....model.settings import DecodeSettings
from ...console.terminal import size
from ...dataset_operations.exporting import load_export, on_disk, write_export
from ...recipe.glossary import decode_spec
from ...reports.directions import with_means
from ...runner.stage import current_context
from .scorer import Scorer

if TYPE_CHECKING:
    from mlflow import MlflowClient


def score_exports(
    scorer: Scorer, model: Artifact, decode: DecodeSettings, exports: list[Export]
) -> dict[str, dict[str, Any]]:
    context, found = current_context(), {}
    # The exporter's version rises when the same model gives other files.
    spec = {"exporter": 2, "model": model.digest(), "decode": decode_spec(decode)}
    tracker = context.tracker
    jobs = [({"export": e.name, **spec}, partial(write_export, model, decode, e)) for e in exports]
    for how, folder in zip(exports, context.build_on_cluster(jobs), strict=True):
        results = scorer.results(folder, partial(load_export, folder))
        scores, prefix = results.json("scores.json")["scores"], f"exports/{how.name}"
        total = sum(entry.size for entry in folder.files.values())
        found[how.name] = {"path": str(folder.folder), "bytes": total, "scores": with_means(scores)}
        tracker.call(partial(_upload, folder, tracker.run_id, prefix))
        tracker.points([Point(f"{prefix}/bytes", total)])
        for name, figures in scores.items():
            file = scorer.file(name)
            tracker.text(f"translations/{how.name}/{file}.txt", results.read(file).decode())
            numbers = {key: value for key, value in figures.items() if isinstance(value, float)}
            tracker.points(Point(f"{prefix}/{name}/{k}", v) for k, v in numbers.items())
        bleus = ", ".join(f"{name} BLEU {figures['bleu']:.1f}" for name, figures in scores.items())
        context.log.note(f"{how.name}, {size(total)}: {bleus}")
    return found


def _upload(folder: Artifact, run_id: str, prefix: str, client: "MlflowClient") -> None:
    with on_disk(folder) as path:
        client.log_artifacts(run_id, str(path), prefix)
