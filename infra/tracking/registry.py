"""The model registry: one version for each distinct model, and the alias `champion`."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from ... import InputError
from .digests import seal
from .errors import ABSENT, EXISTS, Refusal, ignoring, is_outage, plain_errors, reason

CHAMPION = "champion"
DIGEST, DIRECTION, KEPT = "model_digest", "direction", "kept"  # tags of a version
WEIGHTS = "weights_digest"  # a tag of a version: the SHA-256 of its weights file
GATES = "gates"  # a tag of a version: "passed" or "breached"
DECISION = "champion.decision"  # a tag of a run
WEIGHTS_FILE = "artifacts/model/model.safetensors"  # within a logged model
LONGEST_DESCRIPTION = 5000  # MLflow's limit


class Registry:
    """The versions of one registered model."""

    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client, self.name = client, name

    def find(self, digest: str) -> ModelVersion | None:
        # Recipe names and digests hold no quotes.
        query = f"name = '{self.name}' and tags.{DIGEST} = '{digest}'"
        found = self.client.search_model_versions(query)
        return next((each for each in found if not self.is_deleted(each)), None)

    def is_deleted(self, version: ModelVersion) -> bool:
        """A version outlives its logged model, whose files `mlflow gc` then removes."""
        with ignoring(ABSENT):
            if str(version.source).startswith("models:/m-"):
                self.client.get_logged_model(_model_id(version))
            return False
        return True

    def weights_of(self, version: ModelVersion) -> str | None:
        """The digest of a version's weights. One that lacks the tag is read once, and gets it."""
        if WEIGHTS in version.tags:
            return str(version.tags[WEIGHTS])
        if DIGEST not in version.tags:  # attnflow has not registered it
            return None
        weights = None
        with ignoring(ABSENT):
            location = self.client.get_model_version_download_uri(self.name, version.version)
            weights = self.weights_at(location)
        if weights:
            self.tag(version, WEIGHTS, weights)
        return weights

    def weights_at(self, location: str) -> str | None:
        """The digest of the weights among a logged model's files, unless those are gone."""
        with TemporaryDirectory() as folder:
            try:
                uri = f"{location}/{WEIGHTS_FILE}"
                path = mlflow.artifacts.download_artifacts(uri, dst_path=folder)
                with Path(path).open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
            except (MlflowException, FileNotFoundError) as error:
                if is_outage(error):
                    raise
                return None

    def tag(self, version: ModelVersion, key: str, value: str) -> None:
        self.client.set_model_version_tag(self.name, version.version, key, value)
        version.tags[key] = value

    def add(
        self, digest: str, run_id: str, save: Callable[[Path, Model], None], **tags: str
    ) -> ModelVersion:
        """Log the model that `save` writes, and register it. The version appears last."""
        client = self.client
        experiment = client.get_run(run_id).info.experiment_id
        logged = client.create_logged_model(experiment, self.name.replace(".", "-"), run_id)
        with TemporaryDirectory() as folder:
            path = Path(folder, "model")
            save(path, Model(logged.artifact_location, run_id, model_id=logged.model_id))
            tags = {DIGEST: digest, **seal(path), **tags}
            client.log_model_artifacts(logged.model_id, str(path))
        client.finalize_logged_model(logged.model_id, "READY")
        with ignoring(EXISTS):
            client.create_registered_model(self.name)
        return client.create_model_version(
            self.name, logged.model_uri, run_id, tags, model_id=logged.model_id
        )

    def link(self, version: ModelVersion, run_id: str) -> None:
        """Tie the version's logged model to the version, and to a run and its scores."""
        client, model = self.client, self.client.get_logged_model(_model_id(version))
        if MLFLOW_MODEL_VERSIONS not in model.tags:  # a server sets it, and a bare database not
            versions = json.dumps([{"name": self.name, "version": version.version}])
            client.set_logged_model_tags(model.model_id, {MLFLOW_MODEL_VERSIONS: versions})
        run = client.get_run(run_id)
        if not run.outputs or model.model_id not in [o.model_id for o in run.outputs.model_outputs]:
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
        if model.metrics:
            return
        scores = []
        for data in [each.dataset for each in run.inputs.dataset_inputs] if run.inputs else []:
            for key in (key for key in run.data.metrics if key.startswith(f"scores/{data.name}/")):
                *_, last = client.get_metric_history(run_id, key)  # with its time, it is no new one
                point = key, last.value, last.timestamp, last.step
                scores.append(Metric(*point, model.model_id, data.name, data.digest))
        client.log_batch(run_id, scores)

    def add_note(self, version: ModelVersion, line: str) -> None:
        """Put a line at the top of a version's description. Nothing is ever taken out of that."""
        before = self.client.get_model_version(self.name, version.version).description or ""
        after = f"{line}\n\n{before}".strip()
        if line not in before and len(after) <= LONGEST_DESCRIPTION:
            self.client.update_model_version(self.name, version.version, after)

    def champion(self) -> ModelVersion | None:
        number = None
        with ignoring(ABSENT):
            number = self.client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if number is None else self.client.get_model_version(self.name, str(number))

    def representative(self) -> ModelVersion | None:
        """The version that tells what this name holds: the champion, or else the newest."""
        newest = self.versions(max_results=1, order_by=["version_number DESC"])
        return (self.champion() or newest[0]) if newest else None

    def direction(self) -> str | None:
        """The languages that this name holds, such as "en to de", if its models translate."""
        if (version := self.representative()) is None:
            return None
        if DIRECTION in version.tags:
            return str(version.tags[DIRECTION]) or None
        run = self.run_of(version)  # an older version has no such tag
        asked = run.data.params if run else {}
        translates = "data.source" in asked and asked.get("task", "translate") == "translate"
        return f"{asked['data.source']} to {asked['data.target']}" if translates else None

    def kept(self, version: ModelVersion) -> int | None:
        """The size of the cleaned corpus that a version was trained on, if that is known."""
        if KEPT in version.tags:
            return int(version.tags[KEPT])
        run = self.run_of(version)  # an older version has no such tag
        points = self.client.get_metric_history(run.info.run_id, "data/kept") if run else []
        return next((int(point.value) for point in points if point.step == 0), None)

    def logged_scores(self, version: ModelVersion) -> dict[str, float]:
        """A version's validation scores, as the run that registered it measured them."""
        run, prefix = self.run_of(version), "scores/valid/"
        metrics = run.data.metrics if run else {}
        return {key.removeprefix(prefix): metrics[key] for key in metrics if key.startswith(prefix)}

    def versions(self, **options: Any) -> list[ModelVersion]:
        return list(self.client.search_model_versions(f"name = '{self.name}'", **options))

    def run_of(self, version: ModelVersion) -> Run | None:
        with ignoring(ABSENT):
            return self.client.get_run(version.run_id) if version.run_id else None
        return None

    def promote(self, version: ModelVersion) -> None:
        self.client.set_registered_model_alias(self.name, CHAMPION, version.version)


def _model_id(version: ModelVersion) -> str:
    return str(version.model_id or version.source).removeprefix("models:/")


def version_at(uri: str) -> ModelVersion | None:
    """The version that a `models:/` URI names at this moment. None if it names a logged model."""
    with reading(uri):
        client = MlflowClient()
        named = get_model_name_and_version(client, uri)  # type: ignore[no-untyped-call]
        return client.get_model_version(*named) if len(named) == 2 else None


@contextmanager
def reading(uri: str) -> Iterator[None]:
    try:
        with plain_errors():
            yield
    except Refusal as refusal:
        raise InputError(f"{uri}: {reason(refusal.__cause__ or refusal)}") from None


@contextmanager
def downloaded(uri: str) -> Iterator[Path]:
    """The files of `models:/name/3` or `models:/name@champion`."""
    with reading(uri), TemporaryDirectory() as folder:
        yield Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
