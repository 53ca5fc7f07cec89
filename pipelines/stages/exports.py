"""Part of evaluate: the exports that a recipe asks for, made, scored and logged like the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ...infra.storage.artifact import Artifact, Attempt
from ...infra.tracking.tracker import Point
from ...model.exchange.export import export
from ...model.exchange.exported import ABOUT, ExportedTranslator
from ...model.exchange.formats import Export
from ...model.folder import ModelFolder
from ...model.settings import DecodeSettings
from ..recipe.schema import chosen
from ..runs.context import Run
from ..terminal import size

if TYPE_CHECKING:
    from mlflow import MlflowClient


def score_exports(run: Run, model: Artifact, evaluated: Callable[..., Artifact]) -> None:
    decode, exports = run.recipe.decode, run.recipe.export.each()
    spec = {"model": model.digest(), "decode": chosen(decode)}
    jobs = [({"export": how.name, **spec}, partial(_make, model, decode, how)) for how in exports]
    for how, folder in zip(exports, run.build_all(jobs, on_cluster=True), strict=True):
        results, prefix = evaluated(folder, _translate), f"exports/{how.name}"
        scores = results.json("scores.json")["scores"]
        total = sum(entry.size for entry in folder.files.values())
        run.record.exports[how.name] = {
            "path": str(folder.folder),
            "bytes": total,
            "scores": scores,
        }
        run.tracker.call(partial(_upload, folder, run.tracker.run_id, prefix))
        run.tracker.points([Point(f"{prefix}/bytes", total)])
        for name, figures in scores.items():
            file = f"{name}.{run.recipe.sides.target}"
            run.tracker.text(f"translations/{how.name}/{file}.txt", results.read(file).decode())
            numbers = {key: value for key, value in figures.items() if isinstance(value, float)}
            run.tracker.points(Point(f"{prefix}/{name}/{k}", v) for k, v in numbers.items())
        bleus = ", ".join(f"{name} BLEU {figures['bleu']:.1f}" for name, figures in scores.items())
        run.note(f"{how.name}, {size(total)}: {bleus}")


def _make(model: Artifact, decode: DecodeSettings, how: Export, attempt: Attempt) -> None:
    with TemporaryDirectory() as scratch:
        export(ModelFolder.read(model.read), decode, how, path := Path(scratch, how.name))
        for file in path.iterdir():
            attempt.write(file.name, file.read_bytes())


def _translate(
    folder: Artifact, decode: DecodeSettings, device: str, texts: list[str]
) -> tuple[list[str], int]:
    with _on_disk(folder) as path:
        if ABOUT in folder.files:
            return ExportedTranslator(path, decode, device).translate(texts), 0
        from ...model.exchange.with_transformers import translate

        return translate(path, texts, decode.max_extra_tokens, device), 0


def _upload(folder: Artifact, run_id: str, prefix: str, client: "MlflowClient") -> None:
    with _on_disk(folder) as path:
        client.log_artifacts(run_id, str(path), prefix)


@contextmanager
def _on_disk(folder: Artifact) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        for name in folder.names():
            Path(scratch, name).write_bytes(folder.read(name))
        yield Path(scratch)
