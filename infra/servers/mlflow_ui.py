"""A home's own MLflow UI."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..home import Home, is_served
from ..processes import Process, end, free_port
from ..storage.folder import Folder
from ..storage.sqlite_hosts import one_host, sqlite_file
from .starting import listen, start, wait_for

MLFLOW_PORT = 5000
SERVER_FILE = "mlflow-server.json"  # names the process of the home's MLflow UI


def mlflow_address(home: Home, uri: str | None = None) -> str:
    """Return the URL of the MLflow UI: a server's, or the home's own, running or not."""
    uri = uri or home.tracking_uri
    return uri.rstrip("/") if is_served(uri) else f"http://127.0.0.1:{_mlflow_port(home)}"


def is_running(home: Home) -> bool:
    """Return whether the home's own MLflow UI is running on this machine."""
    with suppress(OSError, ValueError):
        server = Process(*json.loads((home.path / SERVER_FILE).read_bytes()))
        return server.is_here and server.alive()
    return False


def _mlflow_port(home: Home) -> int:
    """Return the port that the home's MLflow UI last had, or else choose and save a free one.

    The port is kept so that links keep working.
    """
    try:
        return int((home.path / "mlflow.port").read_text())
    except (FileNotFoundError, ValueError):
        port = free_port(MLFLOW_PORT)
        _save_port(home, port)
        return port


def _save_port(home: Home, port: int) -> None:
    """Record the port of the home's MLflow UI."""
    home.create()
    Folder.at(home.path).write("mlflow.port", str(port).encode())


@contextmanager
def mlflow_ui(home: Home, port: int | None = None) -> Iterator[str]:
    """Yield the URL of the home's MLflow UI, and run one for the block if there is no server."""
    if is_served(home.tracking_uri):
        yield mlflow_address(home)
        return
    from ..tracking.moving import follow_move

    log = home.path / "mlflow-server.log"
    environment = {
        "MLFLOW_BACKEND_STORE_URI": home.tracking_uri,  # not an argument: it may hold a password
        "MLFLOW_ARTIFACTS_DESTINATION": home.artifacts.as_uri(),
    }
    command = [f"{__package__}.mlflow_app", "--parent", str(os.getpid())]
    with one_host(sqlite_file(home.tracking_uri), writes=False):
        if home.uses_own_database:
            follow_move(home)
        with listen(_mlflow_port(home) if port is None else port) as listener:
            bound_port = listener.getsockname()[1]
            _save_port(home, bound_port)
            address = f"http://127.0.0.1:{bound_port}"
            # In the current folder, where a database's path may start.
            server = start(command, listener, environment, log, Path.cwd())
        try:
            Folder.at(home.path).write(SERVER_FILE, json.dumps(server).encode())
            wait_for(f"{address}/health", server, log)
            yield address
        finally:
            end([server])
