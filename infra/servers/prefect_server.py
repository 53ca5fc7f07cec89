"""A home's own Prefect server."""

import json
import os
import secrets
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from filelock import FileLock

from ..home import Home
from ..processes import Process, end, shielded
from ..storage.folder import Folder
from ..storage.sqlite_hosts import one_host
from .starting import listen, start, wait_for, without_proxy

# Above Ray's workers, and below those that the kernel might give away while our server starts.
UNASSIGNED_PORTS = range(20_000, 32_768)
POLLING_SERVICES = ("CLEANUP_RECONCILER", "FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS")


class ServerState(NamedTuple):
    """What a home records of its Prefect server: its process, its port and who is using it."""

    server: Process | None
    port: int  # 0 if it has never run
    users: list[Process]


class PrefectServer:
    """The one Prefect server of a home, started by its first user and stopped by its last.

    Prefect's temporary server will not do: it dies with Ctrl-C, loses history and runs no schedule.
    Whoever can use this one can have code run, so it answers only its owner, with a password.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = home.path / "prefect"
        self.lock = FileLock(self.folder / "server.lock")
        self.log = self.folder / "server.log"
        self.password_file = self.folder / "password"
        self.database = self.folder / "prefect.db"

    def url(self) -> str:
        """Return the URL of the Prefect API to use: PREFECT_API_URL, or else this server's."""
        return os.environ.get("PREFECT_API_URL") or _api_url(self._read().port)

    def is_at(self, url: str | None) -> bool:
        """Return whether `url` means this server: it is this server's API URL, or it is empty."""
        return not url or url == _api_url(self._read().port)

    @contextmanager
    def use(self, url: str | None) -> Iterator[dict[str, str]]:
        """Yield a Prefect client's environment variables for `url`, or else for this server.

        This server is kept running for the block. It may still be starting: see `wait`.
        """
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
        """List a process as a user, start the server unless it runs, and return its port."""
        with self.lock:
            server, port, users = self._read()
            if not (server and server.alive()):
                # The port is the same as before, so that links keep working.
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
            pids = [listed.pid for listed in users]
            if user and user.pid in pids:
                users.pop(pids.index(user.pid))  # only once, as a process may be listed twice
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
        """Return the variables for a client of this server, making the password at first use."""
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
        """Start the server's process on a listening socket, without waiting for it to answer."""
        port = listener.getsockname()[1]
        environment = self._environment(port)
        environment |= {
            "PREFECT_SERVER_API_AUTH_STRING": environment["PREFECT_API_AUTH_STRING"],
            "PREFECT__SERVER_FINAL": "1",
            # From its own folder, since Prefect would put that folder's name here unquoted.
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.folder / "ui"),
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://localhost:{port}",
            # Prefect rounds this down to whole seconds, and at 0 it would spin on a core.
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            # By default these query the database every few seconds, on the trainer's cores.
            **{f"PREFECT_SERVER_SERVICES_{name}_LOOP_SECONDS": "60" for name in POLLING_SERVICES},
        }
        command = [f"{__package__}.prefect_app"]
        with shielded():
            return start(command, listener, environment, self.log, self.folder)

    def _read(self) -> ServerState:
        """Return the saved state of the server, without the users that have died."""
        try:
            state = json.loads((self.folder / "server.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return ServerState(None, 0, [])
        inode = self.folder.stat().st_ino
        if state.get("folder", inode) != inode:
            # This is a copy of a home, which must not use the original's server.
            return ServerState(None, state["port"], [])
        users = [Process(*user) for user in state["users"]]
        server = Process(*state["server"]) if state["server"] else None
        return ServerState(server, state["port"], [user for user in users if user.alive()])

    def _write(self, server: Process | None, port: int, users: list[Process]) -> None:
        """Save the server's process, port and users in the home."""
        state = {
            "server": server,
            "port": port,
            "users": users,
            "folder": self.folder.stat().st_ino,
        }
        Folder.at(self.folder).write("server.json", json.dumps(state).encode())


def _api_url(port: int) -> str:
    """Return the URL of the Prefect API on this port of loopback."""
    return f"http://127.0.0.1:{port}/api"
