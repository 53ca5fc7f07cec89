"""The local Prefect and MLflow servers. Both listen on the loopback address only."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from .. import RunError
from . import SWITCHES
from .home import Home, is_served
from .processes import Process, end, free_port, shielded
from .storage.folder import Folder

START_SECONDS = 180
MLFLOW_PORT = 5000
# Above Ray's workers, and below those that the kernel might give away while our server starts.
UNASSIGNED_PORTS = range(20_000, 32_768)
UNHURRIED = ("CLEANUP_RECONCILER", "FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS")


class PrefectServer:
    """One server for a home, started by its first user and stopped by its last.

    Prefect's temporary server will not do: it dies with Ctrl-C, loses history and runs no schedule.
    Whoever can use this one can have code run, so it asks for a password.
    """

    def __init__(self, home: Home) -> None:
        self.home, self.folder = home, home.path / "prefect"
        self.lock = FileLock(self.folder / "server.lock")
        self.log, self.password_file = self.folder / "server.log", self.folder / "password"

    def url(self) -> str:
        return os.environ.get("PREFECT_API_URL") or _api_url(self._read()[1])

    def is_at(self, url: str | None) -> bool:
        """Whether this is the server that is meant. It is, if PREFECT_API_URL names no other."""
        return not url or url == _api_url(self._read()[1])

    @contextmanager
    def use(self, url: str | None) -> Iterator[dict[str, str]]:
        """The environment for a Prefect client. The server may still be starting: see `wait`."""
        if not self.is_at(url):
            yield {"PREFECT_API_URL": str(url)}
            return
        port = self.add_user(me := Process.current())
        try:
            yield self._environment(port)
        finally:
            self.release(me)

    def add_user(self, user: Process) -> int:
        """Have the server run for as long as this process does, and return its port."""
        with self.lock:
            server, port, users = self._read()
            if not (server and server.alive()):
                # The same as before, so that links keep working.
                port = free_port(port or secrets.choice(UNASSIGNED_PORTS))
                server = self._start(port)
            self._write(server, port, [*users, user])
        return port

    def release(self, user: Process | None = None) -> None:
        """Take a user off the list, and stop the server if no living one is left."""
        if not self.folder.exists():
            return
        with self.lock:
            server, port, users = self._read()
            with suppress(ValueError):
                users.pop([each.pid for each in users].index(user.pid if user else -1))
            if server and server.is_here and not users:
                server.send(signal.SIGINT)
                server.wait(10)
                end([server])
                server = None
            with suppress(OSError):  # on a full disk; the dead drop off the list by themselves
                self._write(server, port, users)

    def wait(self, url: str) -> None:
        """Return once the server at `url` answers, if it is ours."""
        server, port, _ = self._read()
        if server and url == _api_url(port):
            wait_for(f"{url}/health", server, self.log)

    def _environment(self, port: int) -> dict[str, str]:
        password = self.home.once("prefect/password", lambda: f"attnflow:{secrets.token_hex(16)}")
        return {
            "PREFECT_API_URL": _api_url(port),
            "PREFECT_API_AUTH_STRING": password,
            # Without /v2, a link opens the old UI, which shows no login form to a new browser.
            "PREFECT_UI_URL": f"http://127.0.0.1:{port}/v2",
            "PREFECT_HOME": str(self.folder),
            **without_proxy(),
        }

    def _start(self, port: int) -> Process:
        environment = self._environment(port)
        environment |= {
            "PREFECT_SERVER_API_AUTH_STRING": environment["PREFECT_API_AUTH_STRING"],
            "PREFECT__SERVER_FINAL": "1",
            # From its own folder, since Prefect would put that folder's name here unquoted.
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.folder / "ui"),
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://localhost:{port}",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            # By default these query the database every few seconds, on the trainer's cores.
            **{f"PREFECT_SERVER_SERVICES_{name}_LOOP_SECONDS": "60" for name in UNHURRIED},
        }
        # What `prefect server start` runs, without the seconds that its command line costs.
        command = ["uvicorn", "--factory", f"{__package__}.prefect_app:create"]
        options = ["--log-level", "warning", "--timeout-graceful-shutdown", "2"]
        with shielded():
            return start([*command, *options], port, environment, self.log, self.folder)

    def _read(self) -> tuple[Process | None, int, list[Process]]:
        try:
            state = json.loads((self.folder / "server.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None, 0, []
        if state.get("folder", folder := self.folder.stat().st_ino) != folder:
            return None, state["port"], []  # a copy of a home, which must not use the original's
        users = [Process(*user) for user in state["users"]]
        server = Process(*state["server"]) if state["server"] else None
        return server, state["port"], [user for user in users if user.alive()]

    def _write(self, server: Process | None, port: int, users: list[Process]) -> None:
        state = {
            "server": server,
            "port": port,
            "users": users,
            "folder": self.folder.stat().st_ino,
        }
        Folder.at(self.folder).write("server.json", json.dumps(state).encode())


def _api_url(port: int) -> str:
    return f"http://127.0.0.1:{port}/api"


def mlflow_address(home: Home, uri: str | None = None) -> str:
    """Where the MLflow UI is, or will be once it is started."""
    uri = uri or home.tracking_uri
    return uri.rstrip("/") if is_served(uri) else f"http://127.0.0.1:{_port(home)}"


def _port(home: Home) -> int:
    """The one that it last had, so that links keep working."""
    try:
        return int((home.path / "mlflow.port").read_text())
    except (FileNotFoundError, ValueError):
        return _keep_port(home, MLFLOW_PORT)


def _keep_port(home: Home, preferred: int) -> int:
    port = free_port(preferred)
    Folder.at(home.path).write("mlflow.port", str(port).encode())
    return port


@contextmanager
def mlflow_ui(home: Home, port: int | None = None) -> Iterator[str]:
    """The address of an MLflow UI that shows this home's runs."""
    if is_served(home.tracking_uri):
        yield mlflow_address(home)
        return
    from .tracking.moving import follow_move

    port = _keep_port(home, _port(home) if port is None else port)
    log = home.path / "mlflow-server.log"
    follow_move(home)
    environment = {
        "MLFLOW_BACKEND_STORE_URI": home.tracking_uri,  # not an argument: it may hold a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # or it starts 14 more processes
    }
    command = [f"{__package__}.tracking.server", str(os.getpid()), "--workers", "1"]
    command += ["--artifacts-destination", home.artifacts.as_uri()]
    server = start(command, port, environment, log, Path.cwd())  # a database's path may start here
    try:
        wait_for(f"http://127.0.0.1:{port}/health", server, log)
        yield f"http://127.0.0.1:{port}"
    finally:
        end([server])


def without_proxy() -> dict[str, str]:
    """Keeps a company's proxy out of the way to our own servers."""
    before = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [before, "127.0.0.1"])))


def start(
    module: list[str], port: int, environment: dict[str, str], log: Path, folder: Path
) -> Process:
    """Start a Python module as a server, out of the reach of the terminal's Ctrl-C."""
    with log.open("ab") as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", *module, "--host", "127.0.0.1", "--port", str(port)],
            env={**SWITCHES, **os.environ, **environment},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return Process.of(server.pid)


def wait_for(url: str, server: Process, log: Path) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while server.alive() and time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=2):
            return
        time.sleep(0.1)
    raise RunError(f"A local server did not start. Its log is {log}")
