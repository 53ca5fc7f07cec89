"""Starting a local server, and reaching it past a proxy."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from ... import RunError
from .. import SWITCHES
from ..processes import Process

START_SECONDS = 180


def without_proxy() -> dict[str, str]:
    """Return the environment variables that exempt 127.0.0.1, and so our servers, from a proxy."""
    before = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = f"{before},127.0.0.1" if before else "127.0.0.1"
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def listen(preferred: int) -> socket.socket:
    """Return a socket that listens on loopback: on the preferred port, unless that is taken.

    Listening from the start keeps another user from taking the port while the server loads.
    """
    try:
        return socket.create_server(("127.0.0.1", preferred))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def start(
    module: list[str], listener: socket.socket, environment: dict[str, str], log: Path, folder: Path
) -> Process:
    """Start a Python module as a server, out of the reach of the terminal's Ctrl-C."""
    with log.open("ab") as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", *module, "--fd", str(listener.fileno())],
            env={**SWITCHES, **os.environ, **environment},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    return Process.of(server.pid)


def wait_for(url: str, server: Process, log: Path) -> None:
    """Wait until `url` answers. Raise RunError, naming `log`, if the server dies or is too slow."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while server.alive() and time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=2):
            return
        time.sleep(0.1)
    raise RunError(f"A local server did not start. Its log is {log}")
