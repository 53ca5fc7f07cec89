"""A home's own MLflow UI."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..home import Home, is_served
from ..processes import end, free_port
from ..storage.folder import Folder
from .starting import start, wait_for

MLFLOW_PORT = 5000


def mlflow_address(home: Home, uri: str | None = None) -> str:
    """Where the MLflow UI is, or will be once it is started."""
    uri = uri or home.tracking_uri
    return uri.rstrip("/") if is_served(uri) else f"http://127.0.0.1:{_mlflow_port(home)}"


def _mlflow_port(home: Home) -> int:
    """The one that it last had, so that links keep working."""
    try:
        return int((home.path / "mlflow.port").read_text())
    except (FileNotFoundError, ValueError):
        return _choose_mlflow_port(home, MLFLOW_PORT)


def _choose_mlflow_port(home: Home, preferred: int) -> int:
    port = free_port(preferred)
    Folder.at(home.path).write("mlflow.port", str(port).encode())
    return port


@contextmanager
def mlflow_ui(home: Home, port: int | None = None) -> Iterator[str]:
    """The address of an MLflow UI that shows this home's runs."""
    if is_served(home.tracking_uri):
        yield mlflow_address(home)
        return
    from ..tracking.moving import follow_move

    port = _choose_mlflow_port(home, _mlflow_port(home) if port is None else port)
    log = home.path / "mlflow-server.log"
    follow_move(home)
    environment = {
        "MLFLOW_BACKEND_STORE_URI": home.tracking_uri,  # not an argument: it may hold a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # or it starts 14 more processes
    }
    command = [f"{__package__}.mlflow_app", str(os.getpid()), "--workers", "1"]
    command += ["--artifacts-destination", home.artifacts.as_uri()]
    server = start(command, port, environment, log, Path.cwd())  # a database's path may start here
    try:
        wait_for(f"http://127.0.0.1:{port}/health", server, log)
        yield f"http://127.0.0.1:{port}"
    finally:
        end([server])
