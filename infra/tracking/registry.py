"""The model registry: one version for each distinct model, and the alias `champion`."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.entities import Experiment, LoggedModelOutput, Metric, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.store.entities import PagedList
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from ... import InputError
from .digests import seal
from .errors import ABSENT, EXISTS, Refusal, ignoring, is_outage, plain_errors, reason

T = TypeVar("T")

CHAMPION = "champion"
DIGEST = "model_digest"  # a tag of a version: what identifies its model
DIRECTION = "direction"  # a tag of a version: its languages, such as "en to de"
KEPT = "kept"  # a tag of a version: the size of its cleaned corpus
WEIGHTS = "weights_digest"  # a tag of a version: the SHA-256 of its weights file
GATES = "gates"  # a tag of a version: "passed" or "breached"
DECISION = "champion.decision"  # a tag of a run
REGISTERED = "registered"  # a tag of a run: the URI of its version
WEIGHTS_FILE = "artifacts/model/model.safetensors"  # within a logged model
LONGEST_DESCRIPTION = 5000  # MLflow's limit
ROOM_FOR_STANDING = 500  # in a description, for the line that says how the version stands


class Registry:
    """The versions of one registered model in MLflow."""

    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client = client
        self.name = name

    def find(self, digest: str) -> ModelVersion | None:
        """Return the version that has this model digest and is not deleted, if there is one."""
        # Recipe names and digests hold no quotes.
        query = f"name = '{self.name}' and tags.{DIGEST} = '{digest}'"
        versions = self.client.search_model_versions(query)
        return next((version for version in versions if not self.is_deleted(version)), None)

    def is_deleted(self, version: ModelVersion) -> bool:
        """Return whether the logged model behind a version has been deleted.

        A version outlives its logged model, whose files `mlflow gc` then removes.
        """
        with ignoring(ABSENT):
            if str(version.source).startswith("models:/m-"):
                self.client.get_logged_model(_model_id(version))
            return False
        return True

    def weights_of(self, version: ModelVersion) -> str | None:
        """Return the SHA-256 of a version's weights, or None if that cannot be known.

        A version that lacks the tag for it is downloaded once, and gets the tag.
        """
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
        """Download a logged model's weights and return their SHA-256, or None if they are gone."""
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
        """Set a tag of a version, in MLflow and on the given object."""
        self.client.set_model_version_tag(self.name, version.version, key, value)
        version.tags[key] = value

    def add(
        self, digest: str, run_id: str, save: Callable[[Path, Model], None], **tags: str
    ) -> ModelVersion:
        """Log the model that `save` writes, and register and return it as a new version.

        The version appears last, once all its files are there.
        """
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
        client = self.client
        model = client.get_logged_model(_model_id(version))
        if MLFLOW_MODEL_VERSIONS not in model.tags:  # a server sets it, and a bare database not
            versions = json.dumps([{"name": self.name, "version": version.version}])
            client.set_logged_model_tags(model.model_id, {MLFLOW_MODEL_VERSIONS: versions})
        run = client.get_run(run_id)
        outputs = run.outputs.model_outputs if run.outputs else []
        if model.model_id not in [output.model_id for output in outputs]:
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
        if not model.metrics:
            client.log_batch(run_id, self._scores_for_model(run, model.model_id))

    def _scores_for_model(self, run: Run, model_id: str) -> list[Metric]:
        """Return the run's latest scores, each tied to a logged model and to its dataset."""
        inputs = run.inputs.dataset_inputs if run.inputs else []
        scores = []
        for dataset_input in inputs:
            dataset = dataset_input.dataset
            for key in run.data.metrics:
                if key.startswith(f"scores/{dataset.name}/"):
                    # With the time of the last point, MLflow does not take this for a new one.
                    *_, last = self.client.get_metric_history(run.info.run_id, key)
                    point = (key, last.value, last.timestamp, last.step)
                    scores.append(Metric(*point, model_id, dataset.name, dataset.digest))
        return scores

    def add_note(self, version: ModelVersion, line: str) -> None:
        """Add a line before the earlier ones of a version's description, if it is new and fits."""
        before = self.client.get_model_version(self.name, version.version).description or ""
        after = f"{line}\n\n{before}".strip()
        if line not in before and len(after) <= LONGEST_DESCRIPTION - ROOM_FOR_STANDING:
            self.client.update_model_version(self.name, version.version, after)

    def champion(self) -> ModelVersion | None:
        """Return the version that has the alias `champion`, if any."""
        number = None
        with ignoring(ABSENT):
            number = self.client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if number is None else self.client.get_model_version(self.name, str(number))

    def representative(self) -> ModelVersion | None:
        """Return the champion, or else the newest version, or None if there is no version."""
        newest = self.client.search_model_versions(
            f"name = '{self.name}'", max_results=1, order_by=["version_number DESC"]
        )
        return (self.champion() or newest[0]) if newest else None

    def direction(self) -> str | None:
        """Return the languages of this name's models, such as "en to de", if they are known."""
        version = self.representative()
        if version is None:
            return None
        if DIRECTION in version.tags:
            return str(version.tags[DIRECTION]) or None
        run = self.run_of(version)  # an older version has no such tag
        params = run.data.params if run else {}
        if "data.source" not in params:
            return None
        return f"{params['data.source']} to {params['data.target']}"

    def kept(self, version: ModelVersion) -> int | None:
        """Return the size of the cleaned corpus that a version was trained on, if it is known."""
        if KEPT in version.tags:
            return int(version.tags[KEPT])
        run = self.run_of(version)  # an older version has no such tag
        points = self.client.get_metric_history(run.info.run_id, "data/kept") if run else []
        return next((int(point.value) for point in points if point.step == 0), None)

    def logged_scores(self, version: ModelVersion) -> dict[str, float]:
        """Return a version's validation scores by metric, from the run that registered it."""
        run = self.run_of(version)
        prefix = "scores/valid/"
        metrics = run.data.metrics if run else {}
        return {key.removeprefix(prefix): metrics[key] for key in metrics if key.startswith(prefix)}

    def versions(self) -> list[ModelVersion]:
        """Return the model's versions."""
        return list(every_page(self.client.search_model_versions, f"name = '{self.name}'"))

    def experiment(self) -> Experiment | None:
        """Return the experiment that the runs of this name are logged to, if it exists."""
        title = os.environ.get("MLFLOW_EXPERIMENT_NAME") or self.name
        return self.client.get_experiment_by_name(title)

    def run_of(self, version: ModelVersion) -> Run | None:
        """Return the MLflow run that registered a version, or None if there is no such run."""
        with ignoring(ABSENT):
            return self.client.get_run(version.run_id) if version.run_id else None
        return None

    def promote(self, version: ModelVersion) -> None:
        """Move the alias `champion` to a version."""
        self.client.set_registered_model_alias(self.name, CHAMPION, version.version)


def every_page(search: Callable[..., PagedList[T]], *arguments: Any) -> Iterator[T]:
    """Yield all results of one of MLflow's searches, which gives them a page at a time."""
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def is_made_by(version: ModelVersion, run: Run) -> bool:
    """Return whether the version with the number that a run recorded is still that run's model.

    Numbers start again if a whole registered model is deleted.
    """
    has_ended = run.info.status != "RUNNING" and run.info.end_time
    is_later = has_ended and version.creation_timestamp > run.info.end_time
    return not is_later or version.tags.get(DIGEST) == run.data.tags.get(DIGEST)


def _model_id(version: ModelVersion) -> str:
    """Return the id of the logged model that a version points to."""
    return str(version.model_id or version.source).removeprefix("models:/")


def version_at(uri: str) -> ModelVersion | None:
    """Return the version that a `models:/` URI names now, or None if it names a logged model."""
    with reading(uri):
        client = MlflowClient()
        named = get_model_name_and_version(client, uri)  # type: ignore[no-untyped-call]
        return client.get_model_version(*named) if len(named) == 2 else None


@contextmanager
def reading(uri: str) -> Iterator[None]:
    """Turn MLflow's refusal in the block into an InputError that names `uri`."""
    try:
        with plain_errors():
            yield
    except Refusal as refusal:
        raise InputError(f"{uri}: {reason(refusal.__cause__ or refusal)}") from None


@contextmanager
def downloaded(uri: str) -> Iterator[Path]:
    """Download `models:/name/3` or `models:/name@champion`, and yield its temporary folder."""
    with reading(uri), TemporaryDirectory() as folder:
        yield Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
