"""The exports that a recipe asks for, made, scored and logged like the model."""

from functools import partial
from typing import TYPE_CHECKING

from ....infra.storage.artifact import Artifact
from ....infra.tracking.tracker import Point
from ....model.confidence import ConfidenceFit
from ....model.export.formats import Export
from ....model.metrics.names import brief
from ....model.settings import DecodeSettings
from ...console.terminal import size
from ...dataset_operations.exporting import load_export, write_export
from ...recipe.glossary import decode_spec
from ...reports.directions import with_means
from ...runner.report import Report
from ...runner.workspace import Workspace
from .scorer import SCORES, Scorer

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPORTER_VERSION = 3  # Raise it when the same model gives other files.


def add_exports(
    report: Report,
    workspace: Workspace,
    scorer: Scorer,
    model: Artifact,
    decode: DecodeSettings,
    fit: ConfidenceFit | None,
    exports: list[Export],
) -> None:
    """Make each of these exports of a model, score it, and add its files and scores to a report."""
    spec = {"exporter": EXPORTER_VERSION, "model": model.digest(), "decode": decode_spec(decode)}
    if fit:
        spec["confidence"] = fit.to_json().decode()
    jobs = [
        ({"export": export.name, **spec}, partial(write_export, model, decode, fit, export))
        for export in exports
    ]
    entries = {}
    for export, folder in zip(exports, workspace.build_on_cluster(jobs), strict=True):
        results = scorer.results(workspace, folder, partial(load_export, model, folder))
        stored = results.json(SCORES)["scores"]
        scores = {name: scorer.with_main(figures) for name, figures in stored.items()}
        total_bytes = sum(file.size for file in folder.files.values())
        entries[export.name] = {
            "path": str(folder.folder),
            "bytes": total_bytes,
            "scores": with_means(scores),
        }
        prefix = f"exports/{export.name}"
        report.requests.append(partial(_upload, folder, prefix))
        report.metrics.append(Point(f"{prefix}/bytes", total_bytes))
        for name, figures in scores.items():
            file = scorer.file(name)
            report.files[f"translations/{export.name}/{file}.txt"] = results.read(file).decode()
            for key, value in figures.items():
                if isinstance(value, float):
                    report.metrics.append(Point(f"{prefix}/{name}/{key}", value))
        main_scores = ", ".join(f"{name} {brief(figures)}" for name, figures in scores.items())
        report.notes.append(f"{export.name}, {size(total_bytes)}: {main_scores}")
    report.results.exports = entries


def _upload(folder: Artifact, prefix: str, client: "MlflowClient", run_id: str) -> None:
    """Upload an export's files to a run's artifacts in MLflow, into the folder `prefix`."""
    with folder.local_folder() as path:
        client.log_artifacts(run_id, str(path), prefix)
