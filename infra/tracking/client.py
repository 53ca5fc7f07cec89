"""The way to MLflow: SQLite in the home, or wherever MLFLOW_TRACKING_URI points."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from ..home import Home

# MLflow would retry each call for minutes. We retry ourselves, where it blocks nothing.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it would spoil --json


def connect(home: Home) -> MlflowClient:
    mlflow.set_tracking_uri(home.tracking_uri)  # artifacts are resolved through the global one
    with FileLock(home.path / "mlflow.lock"):  # two first runs would both create the tables
        return MlflowClient(home.tracking_uri)


@contextmanager
def pointing_at(home: Home) -> Iterator[None]:
    """For use inside someone else's program, whose own MLflow settings must come back."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None  # type: ignore[no-untyped-call]
    mlflow.set_tracking_uri(home.tracking_uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def warm_up(home: Home) -> None:
    """Pay for opening the database now. Whatever is wrong is reported by the real connection."""
    with suppress(Exception):
        connect(home)


def experiment_id(client: MlflowClient, home: Home, name: str) -> str:
    if client.get_experiment_by_name(name) is None:
        # Without a server, artifacts would go under whatever the current folder is.
        served = home.tracking_uri.startswith(("http", "databricks"))
        artifacts = None if served else (home.path / "mlflow-artifacts" / name).as_uri()
        with existing_is_fine():
            kind = {"mlflow.experimentKind": "custom_model_development"}  # not the GenAI view
            client.create_experiment(name, artifacts, kind)
    experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def is_outage(error: BaseException) -> bool:
    """Whether the same call may succeed later."""
    if isinstance(error, MlflowException):
        status: int = error.get_http_status_code()  # type: ignore[no-untyped-call]
    elif (response := getattr(error, "response", None)) is not None:  # an upload's, from `requests`
        status = getattr(response, "status_code", 0)
    else:
        return isinstance(error, OSError)
    return status >= 500 or status in (408, 429)


@contextmanager
def outages_as_connection_errors() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if is_outage(error):
            raise ConnectionError(f"MLflow does not answer: {error.message[:200]}") from error
        raise


@contextmanager
def existing_is_fine() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
