"""The served model: its queue, its replicas, and the change from one version to the next."""

import asyncio
import time
from typing import Any, NamedTuple, Protocol

from ... import InputError
from ...infra.cluster.replicas import ReplicaLost
from ...model.requests import limit_from_environment
from ..console.terminal import Terminal
from ..models.references import Found
from .batching import Batcher
from .metrics import Metrics
from .replica import Failure, Outcome, Request
from .versions import ModelSource, ShareFiles, Version

MOST_WAITING = ("ATTNFLOW_MAX_WAITING_REQUESTS", 256)
POLL_SECONDS = 3.0  # between two looks at an alias
# A version that fails to load is tried again after 4 polls, then after 16, and so on up to this.
LONGEST_RETRY_SECONDS = 3600.0


class Replicas(Protocol):
    """Some processes that each hold a `Replica`. A call raises ReplicaLost if its process dies."""

    count: int

    async def call_one(self, method: str, *arguments: Any) -> Any:
        """Call a method of one replica, once that has finished its earlier such calls."""

    async def call_all(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of every running replica, beside whatever else it is doing."""

    async def running(self) -> int:
        """Return how many of them are running now."""


class Answered(NamedTuple):
    """What came of a request, and the version that it was given to."""

    version: Version
    outcome: Outcome


class Service:
    """A model on its replicas. Each batch goes to the version that is current as it starts."""

    def __init__(self, replicas: Replicas, version: Version, terminal: Terminal) -> None:
        self.replicas = replicas
        self.version = version
        self.terminal = terminal
        self.metrics = Metrics()
        self.batcher = Batcher(self._answer, replicas.count, limit_from_environment(*MOST_WAITING))
        self.metrics.waiting.set_function(lambda: self.batcher.waiting)

    async def switch_to(self, version: Version) -> None:
        """Load a version beside the current one, let it take over, and then free the old one.

        If any replica cannot load it, this raises InputError, and the current one goes on.
        """
        try:
            causes = await self.replicas.call_all("load", version.key, version.shipment)
        except ReplicaLost:
            causes = ["A replica died while loading it, perhaps for lack of memory."]
        cause = next(filter(None, causes), None)
        if not cause:
            self.version = version
            self.metrics.model.info({"version": str(version.label)})
            await self.batcher.finish_running()
        try:
            await self.replicas.call_all("keep_only", self.version.key)
        except ReplicaLost:
            self.terminal.warn("A replica has died, and Ray is starting another.")
        if cause:
            raise InputError(f"{version.reference} could not be loaded: {cause}")

    async def follow(self, source: ModelSource, share: ShareFiles | None) -> None:
        """Switch to each version that an alias moves to, until cancelled. No error ends this."""

        def read(found: Found) -> Version:
            return source.version_of(found, source.read(found), share)

        wanted = self.version.identity
        delay = POLL_SECONDS
        retry_at = 0.0
        last_warning = ""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            found = None
            try:
                found = await asyncio.to_thread(source.find)
                if (found.reference, found.run_id) != wanted:
                    wanted = found.reference, found.run_id
                    delay = POLL_SECONDS
                    retry_at = 0.0
                if time.monotonic() < retry_at:
                    continue
                if wanted != self.version.identity and await self.replicas.running():
                    await self.switch_to(await asyncio.to_thread(read, found))
                    self.terminal.say(f"Now serving {found.reference}.")
                last_warning = ""
            except Exception as error:
                if found:
                    delay = min(4 * delay, LONGEST_RETRY_SECONDS)
                    retry_at = time.monotonic() + delay
                    self.metrics.failed_loads.inc()
                warning = f"{str(error).rstrip('.')}. Still serving {self.version.reference}."
                if warning != last_warning:
                    self.terminal.warn(warning)
                last_warning = warning

    async def _answer(self, requests: list[Request]) -> list[Answered]:
        """Have one replica answer a batch with the current version."""
        version = self.version
        self.metrics.batches.observe(sum(len(request.texts) for request in requests))
        call = self.replicas.call_one
        try:
            outcomes = await call("answer", version.key, requests)
            if outcomes is None:  # The replica is new.
                outcomes = await call("answer", version.key, requests, version.shipment)
        except ReplicaLost:
            outcomes = [Failure(503, "A replica has died. Ask again.")] * len(requests)
        for outcome in outcomes:
            self.metrics.count_answers(outcome)
        return [Answered(version, outcome) for outcome in outcomes]
