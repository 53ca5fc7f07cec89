"""One server's process, which can be killed and started again at the same address."""

import os
import signal
import site
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ... import RunError
from .. import SWITCHES
from ..processes import Process, end, shielded

LOOPBACK = "127.0.0.1"
START_SECONDS = 180
SETTINGS_OF_OTHER_CLUSTERS = ("AWS_", "MLFLOW_", "PG", "PREFECT_", "RAY_")


def clean_environment() -> dict[str, str]:
    """Return this process's environment, without whatever points at the user's real servers."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(SETTINGS_OF_OTHER_CLUSTERS)
    }
    packages = {"PYTHONUSERBASE": site.getuserbase()}  # or it would follow a service's HOME
    return kept | SWITCHES | {"AWS_EC2_METADATA_DISABLED": "true", **packages}


@dataclass
class Service:
    """A server's command and process, which can be killed and started again at the same address."""

    folder: Path  # its working folder and its home
    command: Sequence[str]
    environment: dict[str, str]
    ready: Callable[[], bool]
    user: str | None = None
    _child: "subprocess.Popen[bytes]" = field(init=False)
    _process: Process = field(init=False)

    @property
    def log(self) -> Path:
        """The file that receives the server's output."""
        return self.folder / "log.txt"

    def start(self) -> None:
        """Start the server in its own session, without waiting for it to be ready."""
        # Neither Ctrl-C nor a SIGTERM to every process reaches it: a run saves its work first.
        with self.log.open("wb") as log, shielded():
            self._child = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=clean_environment() | {"HOME": str(self.folder)} | self.environment,
                user=self.user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._process = Process.of(self._child.pid)

    def wait(self) -> None:
        """Wait until the server is ready, or raise RunError with the end of its log."""
        deadline = time.monotonic() + START_SECONDS
        while not self.ready():
            if not self._process.alive() or time.monotonic() > deadline:
                log_tail = self.log.read_text(errors="replace")[-2000:]
                raise RunError(f"{self.folder.name} did not start:\n{log_tail}")
            time.sleep(0.2)

    def processes(self) -> list[Process]:
        """Return the server's process and all its descendants."""
        return [self._process, *self._process.descendants()]

    def interrupt(self) -> None:
        """Send the server SIGINT, and give it ten seconds to end by itself."""
        self._process.send(signal.SIGINT)
        self._process.wait(10)

    def kill(self) -> None:
        """Kill the server and all that it started, as the loss of its machine would."""
        end([self._process])
        self._child.wait()
