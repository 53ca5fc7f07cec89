"""The `serve` command: answer over HTTP with a model whose replicas run on Ray Serve."""

import asyncio
import gc
import socket
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import RunError
from ...infra.cluster.connection import Cluster, check_address
from ...infra.cluster.workers import ComputeSettings
from ...infra.home import Home
from ...infra.processes import catching_signals
from ...model.description import Use
from ...model.libraries import need
from ...model.requests import Limits, limit_from_environment
from ...model.tasks import TASKS
from ..console.terminal import Terminal, plural


def serve(arguments: Namespace) -> None:
    """Serve a model until a signal, and follow its name if that is an alias in the registry."""
    need("grpc", "serve")
    with suppress(KeyboardInterrupt), catching_signals(_interrupt):
        _serve(arguments, Terminal())


def _serve(arguments: Namespace, terminal: Terminal) -> None:
    """Check all that can be checked without Ray, then start the replicas and the HTTP server."""
    from ...infra.cluster.replicas import Placement, deployed, share_files
    from ..server import access, running
    from ..server.replica import Replica
    from ..server.service import MOST_WAITING, Service
    from ..server.versions import ModelSource

    listener, token = access.listen(arguments.host, arguments.port)
    check_address()
    use = Use(TASKS.get(arguments.task), arguments.source, arguments.target)
    source = ModelSource(arguments.model, Home.find(), use, arguments.trust_code)
    found = source.find()
    folder = source.read(found)
    Limits.from_environment(folder.decode)
    limit_from_environment(*MOST_WAITING)

    terminal.say(("Starting the replicas...", "dim"))
    with listener, _connected() as cluster:
        placement = Placement.on(cluster.nodes(), arguments.replicas, cluster.is_local)
        share = None if cluster.is_local else share_files
        with deployed(partial(Replica, None if placement.gpus else "cpu"), placement) as replicas:
            service = Service(replicas, source.version_of(found, folder, share), terminal)
            del folder  # Its temporary files are to go when its version does.

            def announce() -> None:
                what = f"{service.version.reference} on {plural(replicas.count, 'replica')}"
                address = f"{_address_of(listener)}/{service.version.command}"
                terminal.say(f"Serving {what} at ", (address, "cyan"))
                terminal.say(("Ctrl-C stops it.", "dim"))

            beside = [partial(_watch, cluster)]
            if source.can_move(service.version):
                beside.append(partial(service.follow, source, share))
            server = running.http_server(service, token)
            gc.freeze()  # Requests would wait while it went through all that Ray has imported.
            asyncio.run(running.run(service, server, listener, announce, beside))


@contextmanager
def _connected() -> Iterator[Cluster]:
    """Start a Ray on this machine, or join the one at RAY_ADDRESS, for the block."""
    # Ray prints its news on standard output.
    with TemporaryDirectory(prefix="attnflow-", dir="/tmp") as scratch, redirect_stdout(sys.stderr):
        cluster = Cluster(Path(scratch), None, ComputeSettings())
        try:
            cluster.connect()
            yield cluster
        finally:
            cluster.close()


async def _watch(cluster: Cluster) -> None:
    """Raise RunError once the Ray that this command started has died."""
    while cluster.is_alive:
        await asyncio.sleep(1)
    raise RunError("Ray's own processes were killed, perhaps for lack of memory.")


def _address_of(listener: socket.socket) -> str:
    """Return the URL of a listening socket."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _interrupt(signal_number: int) -> None:
    """Make any signal to stop act as Ctrl-C does, so that the replicas are ended."""
    raise KeyboardInterrupt
