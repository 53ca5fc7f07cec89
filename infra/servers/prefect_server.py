"""A home's own Prefect server."""

import json
import os
import secrets
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock

from ..home import Home
from ..processes import Process, end, shielded
from ..storage.folder import Folder
from ..storage.sqlite_hosts import one_host
from .starting import listen, start, wait_for, without_proxy

# Above Ray's workers, and below those that the kernel might give away while our server starts.
UNASSIGNED_PORTS = range(20_000, 32_768)
POLLING_SERVICES = ("CLEANUP_RECONCILER", "FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS")


class PrefectServer:
    """One server for a home, started by its first user and stopped by its last.

    Prefect's temporary server will not do: it dies with Ctrl-C, loses history and runs no schedule.
    Whoever can use this one can have code run, so it answers only its owner, with a password.
    """

    def __init__(self, home: Home) -> None:
        self.home, self.folder = home, home.path / "prefect"
        self.lock = FileLock(self.folder / "server.lock")
        self.log, self.password_file = self.folder / "server.log", self.folder / "password"
        self.database = self.folder / "prefect.db"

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
        me = Process.current()
        with one_host(self.database, writes=False):
            port = self.add_user(me)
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
                with listen(port or secrets.choice(UNASSIGNED_PORTS)) as listener:
                    port = listener.getsockname()[1]
                    server = self._start(listener)
            self._write(server, port, [*users, user])
        return port

    def release(self, user: Process | None = None) -> None:
        """Take a user off the list, and stop the server if no living one is left."""
        if not self.folder.exists():
            return
        with self.lock:
            server, port, users = self._read()
            if server and not server.is_here:  # only its own host can tell who still uses it
                return
            with suppress(ValueError):
                users.pop([each.pid for each in users].index(user.pid if user else -1))
            if server and not users:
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

    def _start(self, listener: socket.socket) -> Process:
        port = listener.getsockname()[1]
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
            **{f"PREFECT_SERVER_SERVICES_{name}_LOOP_SECONDS": "60" for name in POLLING_SERVICES},
        }
        command = [f"{__package__}.prefect_app"]
        with shielded():
            return start(command, listener, environment, self.log, self.folder)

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
