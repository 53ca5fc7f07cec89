"""The real HTTP server of `attnflow serve` on a thread, with its replicas in this process."""

import asyncio
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
from commands import wait_until
from workspaces import shipped

from attnflow.infra.cluster.replicas import ReplicaLost
from attnflow.infra.home import Home
from attnflow.pipelines.console.terminal import Terminal
from attnflow.pipelines.server import access, running
from attnflow.pipelines.server.replica import Replica
from attnflow.pipelines.server.service import Service
from attnflow.pipelines.server.versions import ModelSource


class OneReplica:
    """A replica whose batches can be held back and counted, and which can be made to die."""

    count = 1

    def __init__(self):
        self.replica = Replica("cpu")
        self.thread = ThreadPoolExecutor(1)
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.batches = []
        self.dies_in = None  # the method whose next call it does not survive
        self.is_running = True

    def call(self, method, arguments):
        if method == "answer":
            self.batches.append([request.texts for request in arguments[1]])
            self.may_answer.wait(60)
        if method == self.dies_in:
            self.dies_in = None
            self.replica = Replica("cpu")
            raise ReplicaLost
        return shipped(getattr(self.replica, method)(*shipped(arguments)))

    async def call_one(self, method, *arguments):
        return await asyncio.wrap_future(self.thread.submit(self.call, method, arguments))

    async def call_all(self, method, *arguments):
        return [await asyncio.to_thread(self.call, method, arguments)]

    async def running(self):
        return int(self.is_running)


@dataclass
class Served:
    client: httpx.Client
    service: Service
    replicas: OneReplica
    log: io.StringIO

    def post(self, *texts, route="/translate", **parameters):
        return self.client.post(route, json={"texts": texts, **parameters})


@contextmanager
def serving(source, share=None):
    """Serve a `ModelSource`, or the model in a folder."""
    if isinstance(source, Path):
        source = ModelSource(str(source), Home(source.parent / "home"))
    found = source.find()
    replicas, log = OneReplica(), io.StringIO()
    service = Service(replicas, source.version_of(found, source.read(found), share), Terminal(log))
    listener, token = access.listen("127.0.0.1", 0)
    server = running.http_server(service, token)
    beside = [partial(service.follow, source, share)] if source.can_move(service.version) else []
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    client = httpx.Client(base_url=address, timeout=60, trust_env=False, verify=False)
    with listener, ThreadPoolExecutor(1) as thread:
        work = running.run(service, server, listener, lambda: None, beside)
        ended = thread.submit(asyncio.run, work)
        try:
            wait_until(lambda: server.started or ended.done(), every=0.01)
            assert not ended.done(), ended.exception()
            with client:
                yield Served(client, service, replicas, log)
        finally:
            replicas.may_answer.set()
            server.should_exit = True
        ended.result()
