"""Running the HTTP server of a service, beside the tasks that batch and that follow an alias."""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

import uvicorn

from .access import Access
from .application import application
from .service import Service

DRAINING_SECONDS = 30  # that the requests in hand get, once the server is told to stop


def http_server(service: Service, token: str | None) -> uvicorn.Server:
    """Return the server of a service's routes. SIGINT, SIGTERM or its `should_exit` ends it."""
    config = uvicorn.Config(
        application(service, Access(token)),
        proxy_headers=False,  # or X-Forwarded-For could name the owner's end of a connection
        lifespan="off",
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=DRAINING_SECONDS,
    )
    return uvicorn.Server(config)


async def run(
    service: Service,
    server: uvicorn.Server,
    listener: socket.socket,
    announce: Callable[[], None],
    beside: Iterable[Callable[[], Coroutine[Any, Any, None]]] = (),
) -> None:
    """Load the first version, and serve until the server ends or a task `beside` fails."""
    await service.switch_to(service.version)
    announce()
    tasks = [asyncio.create_task(start()) for start in (service.batcher.run, *beside)]
    tasks.append(asyncio.create_task(server.serve([listener])))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
