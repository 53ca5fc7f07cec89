"""The way to MLflow: SQLite in the home, or wherever MLFLOW_TRACKING_URI points."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from ..home import Home, is_served
from .errors import ABSENT, EXISTS, Refusal, ignoring, status_of
from .moving import follow_move

# MLflow would retry each call for minutes. We retry ourselves, where it blocks nothing.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it would spoil --json


def connect(home: Home) -> MlflowClient:
    follow_move(home)
    mlflow.set_tracking_uri(home.tracking_uri)  # artifacts are resolved through the global one
    with FileLock(home.path / "mlflow.lock"):  # two first runs would both create the tables
        return MlflowClient(home.tracking_uri)


@contextmanager
def pointing_at(home: Home) -> Iterator[None]:
    """For use inside someone else's program, whose own MLflow settings must come back."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None  # type: ignore[no-untyped-call]
    follow_move(home)
    mlflow.set_tracking_uri(home.tracking_uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def warm_up(home: Home) -> None:
    """Pay for opening the database now. Whatever is wrong is reported by the real connection."""
    with suppress(Exception):
        connect(home)


def open_experiment(
    client: MlflowClient, home: Home, name: str, warn: Callable[[str], None]
) -> Experiment:
    """The one of this name, or of MLflow's own variable, as Databricks wants a path there."""
    title = os.environ.get("MLFLOW_EXPERIMENT_NAME") or name
    if client.get_experiment_by_name(title) is None:
        # Without a server, artifacts would go under whatever the current folder is.
        artifacts = None if is_served(home.tracking_uri) else (home.artifacts / name).as_uri()
        with ignoring(EXISTS):
            kind = {"mlflow.experimentKind": "custom_model_development"}  # not the GenAI view
            client.create_experiment(title, artifacts, kind)
    experiment = client.get_experiment_by_name(title)
    assert experiment is not None
    _require_logged_models(client, experiment)
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
        warn(f"MLflow's experiment {title} was deleted. It is restored, with all of its runs.")
    return experiment


def _require_logged_models(client: MlflowClient, experiment: Experiment) -> None:
    """Or else the run would fail only at its end, in the registry."""
    try:
        client.search_logged_models([experiment.experiment_id], max_results=1)
    except MlflowException as error:
        if status_of(error) in (404, 405, 501):
            raise Refusal("This MLflow has no logged models, which came with MLflow 3.") from error
        raise


def is_active(client: MlflowClient, run_id: str) -> bool:
    """Whether the run exists and has not been deleted."""
    with ignoring(ABSENT):
        return bool(client.get_run(run_id).info.lifecycle_stage == "active")
    return False
