"""Connecting to MLflow: to SQLite in the home, or to wherever MLFLOW_TRACKING_URI points."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from ..home import Home, is_served
from ..storage.sqlite_hosts import one_host, sqlite_file
from .carried_code import migrate_registered_models
from .errors import ABSENT, EXISTS, Refusal, ignoring, status_of
from .moving import follow_move

# MLflow would retry each call for minutes. We retry ourselves, where it blocks nothing.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it would spoil --json


def connect(home: Home) -> MlflowClient:
    """Return a client for the home's MLflow, and make that MLflow the process's global one.

    Other hosts are kept from its SQLite file, if it has one, until this process ends.
    """
    _create_if_used(home)
    _keep_for_this_host(sqlite_file(home.tracking_uri))
    return _open(home)


@contextmanager
def pointing_at(home: Home) -> Iterator[None]:
    """Point MLflow's global tracking URI at the home's for the block, and then restore it.

    This is for use inside someone else's program, whose own MLflow settings must come back.
    """
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None  # type: ignore[no-untyped-call]
    _create_if_used(home)
    with one_host(sqlite_file(home.tracking_uri), writes=False):
        try:
            _open(home)
            yield
        finally:
            mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def making_tables(uri: str, home: Home | None = None) -> AbstractContextManager[object]:
    """Return the file lock to hold while opening a database, whose first user makes its tables.

    Where no lock file can be written, the result does nothing.
    """
    if database := sqlite_file(uri):
        lock = database.with_suffix(".lock")
    elif home and home.path.is_dir():
        lock = home.path / "mlflow.lock"
    else:
        return nullcontext()
    return FileLock(lock) if os.access(lock.parent, os.W_OK) else nullcontext()


def _open(home: Home) -> MlflowClient:
    """Set MLflow's global tracking URI and return a client, after bringing the home up to date."""
    if home.uses_own_database:
        follow_move(home)
        migrate_registered_models(home)
    mlflow.set_tracking_uri(home.tracking_uri)  # artifacts are resolved through the global one
    with making_tables(home.tracking_uri, home):
        return MlflowClient(home.tracking_uri)


def _create_if_used(home: Home) -> None:
    """Create the home if MLflow's database is to be kept in it."""
    if home.uses_own_database:
        home.create()


@cache
def _keep_for_this_host(database: Path | None) -> None:
    """Keep other hosts from a SQLite file until this process exits. Later calls do nothing."""
    held = ExitStack()
    held.enter_context(one_host(database))
    atexit.register(held.close)


def warm_up(home: Home) -> None:
    """Open MLflow's database early, so that a later connection is quick, and ignore any error.

    Whatever is wrong is reported by that later connection.
    """
    with suppress(Exception):
        connect(home)


def open_experiment(
    client: MlflowClient, home: Home, name: str, warn: Callable[[str], None]
) -> Experiment:
    """Return the MLflow experiment of this name, creating or restoring it if need be.

    MLFLOW_EXPERIMENT_NAME takes the place of the name, as Databricks wants a path there.
    """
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
    """Raise Refusal if the server is older than MLflow 3, and so has no logged models.

    Otherwise the run would fail only at its end, in the registry.
    """
    try:
        client.search_logged_models([experiment.experiment_id], max_results=1)
    except MlflowException as error:
        if status_of(error) in (404, 405, 501):
            raise Refusal("This MLflow has no logged models, which came with MLflow 3.") from error
        raise


def is_active(client: MlflowClient, run_id: str) -> bool:
    """Return whether an MLflow run exists and has not been deleted."""
    with ignoring(ABSENT):
        return bool(client.get_run(run_id).info.lifecycle_stage == "active")
    return False
