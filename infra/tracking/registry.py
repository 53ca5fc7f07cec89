"""The model registry: one version for each distinct model, and the alias `champion`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.store.artifact.utils.models import get_model_name_and_version

from ... import InputError
from .client import existing_is_fine, outages_as_connection_errors

CHAMPION = "champion"
DIGEST = "model_digest"


class Registry:
    """The versions of one registered model."""

    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client, self.name = client, name

    def find(self, digest: str) -> ModelVersion | None:
        # Recipe names and digests hold no quotes.
        query = f"name = '{self.name}' and tags.{DIGEST} = '{digest}'"
        return next(iter(self.client.search_model_versions(query)), None)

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
            client.log_model_artifacts(logged.model_id, str(path))
        client.finalize_logged_model(logged.model_id, "READY")
        with existing_is_fine():
            client.create_registered_model(self.name)
        return client.create_model_version(
            self.name, logged.model_uri, run_id, {DIGEST: digest, **tags}, model_id=logged.model_id
        )

    def link(self, version: ModelVersion, run_id: str) -> None:
        """Show the version's model on a run's page, also where an earlier run logged it."""
        model_id = str(version.source).removeprefix("models:/")
        outputs = self.client.get_run(run_id).outputs
        if not outputs or model_id not in [output.model_id for output in outputs.model_outputs]:
            self.client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])

    def champion(self) -> ModelVersion | None:
        try:
            number = self.client.get_registered_model(self.name).aliases.get(CHAMPION)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return None if number is None else self.client.get_model_version(self.name, str(number))

    def promote(self, version: ModelVersion) -> None:
        self.client.set_registered_model_alias(self.name, CHAMPION, version.version)


def version_at(uri: str) -> ModelVersion | None:
    """The version that a `models:/` URI names at this moment. None if it names a logged model."""
    try:
        with outages_as_connection_errors():
            client = MlflowClient()
            named = get_model_name_and_version(client, uri)  # type: ignore[no-untyped-call]
            return client.get_model_version(*named) if len(named) == 2 else None
    except MlflowException as error:
        raise InputError(f"{uri}: {error.message}") from None


@contextmanager
def downloaded(uri: str) -> Iterator[Path]:
    """The files of `models:/name/3` or `models:/name@champion`."""
    with TemporaryDirectory() as folder:
        yield Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
