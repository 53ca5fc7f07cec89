"""What people have deleted in MLflow, and the files that MLflow still keeps of it."""

import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ..storage.erasing import compact
from .errors import ABSENT, ignoring
from .registry import every_page, is_made_by


class Deletions:
    """Answers about one MLflow, from a list of all its versions that is fetched once."""

    def __init__(self, client: MlflowClient) -> None:
        self.client = client
        self._deleted_runs: dict[str, list[Run]] = {}  # by the id of their experiment

    def run(self, run_id: str) -> Run | None:
        """Return a run, deleted or not, or None if this MLflow does not know it."""
        with ignoring(ABSENT):
            return self.client.get_run(run_id)
        return None

    def replaced_runs(self, run: Run, name: str) -> list[Run]:
        """Return the deleted runs of this name, in whose place a retry has logged this one."""
        experiment = run.info.experiment_id
        if experiment not in self._deleted_runs:
            found = every_page(self.client.search_runs, [experiment], "", ViewType.DELETED_ONLY)
            self._deleted_runs[experiment] = list(found)
        return [
            other
            for other in self._deleted_runs[experiment]
            if other.info.run_name == name and other.info.run_id != run.info.run_id
        ]

    def is_registered(self, uri: str, run: Run | None) -> bool:
        """Return whether the version that a run recorded still exists, or another of its model."""
        version = self._versions.get(uri)
        if version and (run is None or is_made_by(version, run)):
            return True
        models = self._models_of(run) if run else []
        return any(self._has_version(model.model_id) for model in models)

    def unneeded_files(self, run: Run, name: str) -> Iterator[str]:
        """Yield the locations of a run's artifacts and models that nothing needs any more.

        The artifacts go if the run is deleted. A model that was logged for the registered `name`
        goes if no version, under any name, has its files.
        """
        if self._has_version(run.info.run_id):  # as from runs:/ID/model
            return
        if is_deleted(run):
            yield run.info.artifact_uri
        for model in self._models_of(run):
            if model.name == name.replace(".", "-") and not self._has_version(model.model_id):
                yield model.artifact_location
        for output in run.outputs.model_outputs if run.outputs else []:
            # MLflow cannot restore a deleted model, but a version of it still loads.
            if not self._has_model(output.model_id) and not self._has_version(output.model_id):
                root = self.client.get_experiment(run.info.experiment_id).artifact_location
                yield f"{root}/models/{output.model_id}/artifacts"

    def _models_of(self, run: Run) -> list[LoggedModel]:
        """Return the models that a run has logged, and that are not deleted."""
        query = f"source_run_id = '{run.info.run_id}'"
        return list(self.client.search_logged_models([run.info.experiment_id], query))

    def _has_model(self, model_id: str) -> bool:
        """Return whether a logged model exists, and is not deleted."""
        with ignoring(ABSENT):
            return bool(self.client.get_logged_model(model_id))
        return False

    def _has_version(self, identifier: str) -> bool:
        """Return whether some version has its files from the run or logged model with this id."""
        return any(identifier in source for source in self._sources)

    @cached_property
    def _versions(self) -> dict[str, ModelVersion]:
        """Every version of every registered model, by its URI."""
        versions = every_page(self.client.search_model_versions)
        return {f"models:/{version.name}/{version.version}": version for version in versions}

    @cached_property
    def _sources(self) -> set[str]:
        """The places from which the versions have their files. A copy has its original's."""
        sources = set()
        for version in self._versions.values():
            source = str(version.source)
            if source.startswith("models:/") and not re.fullmatch(r"models:/m-\w+", source):
                source = self.client.get_model_version_download_uri(version.name, version.version)
            sources.add(source)
        return sources


def is_deleted(run: Run) -> bool:
    """Return whether a run, or its experiment, has been deleted."""
    return bool(run.info.lifecycle_stage == "deleted")


def size_of(location: str) -> int:
    """Return the bytes of all files at one of MLflow's artifact locations."""
    repository = get_artifact_repository(location)
    total = 0
    folders = [""]
    while folders:
        for entry in repository.list_artifacts(folders.pop()):
            if entry.is_dir:
                folders.append(entry.path)
            total += entry.file_size or 0
    return total


def delete_files(client: MlflowClient, location: str) -> None:
    """Delete all files at an artifact location, and first the logged model that they are of."""
    model_id = location.removesuffix("/artifacts").rpartition("/")[2]
    if model_id.startswith("m-"):
        with ignoring(ABSENT):
            client.delete_logged_model(model_id)
    get_artifact_repository(location).delete_artifacts()  # type: ignore[no-untyped-call]


def erase_messages(database: Path, run_ids: Collection[str]) -> None:
    """Erase the errors and warnings of deleted runs, which may quote text, from a SQLite file.

    MLflow has no call that changes a deleted run. Its scores stay, since a version may need them.
    """
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        with connection:
            connection.executemany(
                "delete from tags where run_uuid = ? and (key = 'cause' or key like 'warning.%')",
                [(run_id,) for run_id in run_ids],
            )
        compact(connection)
