"""The queue of requests, from which each free replica takes those of many clients as one batch."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

from .replica import Request

BATCH_CHARACTERS = 20_000  # A larger request is a batch of its own.
# A batch waits for the clients that are expected back: for this share of the time that the last
# batch took, but no longer than so many seconds.
PATIENCE = 0.25
LONGEST_WAIT = 0.02

Result = TypeVar("Result")


class QueueFull(Exception):
    """As many requests are waiting as may."""


class Batcher(Generic[Result]):
    """Answers requests in batches, in the order of their arrival, with some batches at a time.

    A client that has just been answered is likely to ask again at once. Were a batch to start with
    the first of them, the others would all wait a whole turn. So it waits briefly for as many as
    there were before. A lone client never waits.
    """

    def __init__(
        self,
        answer: Callable[[list[Request]], Awaitable[list[Result]]],
        replicas: int,
        most_waiting: int,
    ) -> None:
        self._answer = answer
        self._replicas = replicas
        self._most_waiting = most_waiting
        self._waiting: dict[asyncio.Future[Result], Request] = {}  # oldest first
        self._running: dict[asyncio.Task[None], int] = {}  # each batch, and its requests
        self._changed = asyncio.Event()
        # The requests in hand as each of the last batches ended. Some clients are on their way.
        self._clients: deque[int] = deque(maxlen=2 * replicas - 1)
        self._expected = 1  # requests in the next batch
        self._patience = 0.0  # seconds

    @property
    def waiting(self) -> int:
        """The number of requests that no replica has taken yet."""
        return len(self._waiting)

    def submit(self, request: Request) -> "asyncio.Future[Result]":
        """Queue a request, or raise QueueFull. Cancelling the result takes it out of the queue."""
        if len(self._waiting) >= self._most_waiting:
            raise QueueFull
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        result.add_done_callback(lambda _: self._waiting.pop(result, None))
        self._waiting[result] = request
        self._changed.set()
        return result

    async def run(self) -> None:
        """Start a batch whenever there are requests and a replica is free, until cancelled."""
        while True:
            await self._until(lambda: bool(self._waiting) and len(self._running) < self._replicas)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience):
                    await self._until(lambda: len(self._waiting) >= self._expected)
            if batch := self._take_batch():
                self._running[asyncio.create_task(self._run_batch(batch))] = len(batch)

    async def finish_running(self) -> None:
        """Wait for the batches that are running now."""
        if self._running:
            await asyncio.wait(list(self._running))

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Wait until a condition on the queue and the running batches holds."""
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _take_batch(self) -> "dict[asyncio.Future[Result], Request]":
        """Take the oldest requests from the queue, and leave each other free replica its share."""
        share = math.ceil(len(self._waiting) / (self._replicas - len(self._running)))
        share = max(share, self._expected)
        batch: dict[asyncio.Future[Result], Request] = {}
        characters = 0
        for result, request in self._waiting.items():
            characters += sum(map(len, request.texts))
            if batch and (len(batch) == share or characters > BATCH_CHARACTERS):
                break
            batch[result] = request
        for result in batch:
            del self._waiting[result]
        return batch

    async def _run_batch(self, batch: "dict[asyncio.Future[Result], Request]") -> None:
        """Answer a batch, and note how many clients there are and how long a batch takes."""
        started = time.monotonic()
        try:
            answers = await self._answer(list(batch.values()))
            for result, answer in zip(batch, answers, strict=True):
                if not result.cancelled():
                    result.set_result(answer)
        except Exception as error:
            for result in batch:
                if not result.done():
                    result.set_exception(error)
        finally:
            self._clients.append(len(self._waiting) + sum(self._running.values()))
            self._expected = max(1, max(self._clients) // self._replicas)
            self._patience = min(PATIENCE * (time.monotonic() - started), LONGEST_WAIT)
            del self._running[asyncio.current_task()]  # type: ignore[arg-type]
            self._changed.set()
