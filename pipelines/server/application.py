"""The server's HTTP routes: `POST /translate`, `GET /health` and `GET /metrics`."""

import asyncio
import json
import time
from dataclasses import dataclass
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette import requests as http
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ... import InputError
from ...model.requests import Limits, read_parameters
from ...model.tasks import TASKS, TRANSLATE
from .access import Access
from .batching import QueueFull
from .replica import Failure, Request
from .service import Service

EXAMPLE = 'Send {"texts": ["A sentence."]}.'
BYTES_PER_CHARACTER = 12  # at most, as JSON's two escapes for a character such as an emoji
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
CLIENT_GONE = Failure(499, "The client has closed its connection.")


def application(service: Service, access: Access) -> Starlette:
    """Return the ASGI application of a service. Each task's command is a route, as `/classify`."""
    routes = _Routes(service, access)
    commands = dict.fromkeys(task.command for task in TASKS.values())
    return Starlette(
        routes=[
            *(Route(f"/{command}", routes.answer, methods=["POST"]) for command in commands),
            Route("/health", routes.health),
            Route("/metrics", routes.metrics),
        ]
    )


@dataclass(frozen=True)
class _Routes:
    """What each route answers."""

    service: Service
    access: Access

    async def answer(self, request: http.Request) -> Response:
        """Return the model's answers to a request's texts, or why there are none, and count it."""
        started = time.monotonic()
        metrics = self.service.metrics
        status = 500
        try:
            response = await self._answer(request)
            status = response.status_code
            return response
        finally:
            metrics.requests.labels(status).inc()
            if status == 200:
                metrics.seconds.observe(time.monotonic() - started)

    async def health(self, request: http.Request) -> Response:
        """Say whether any replica is running. Only a client that is let in is told the version."""
        running = await self.service.replicas.running()
        answer: dict[str, object] = {"status": "ok" if running else "no replica is running"}
        if not await self.access.refusal(request.scope):
            answer |= {"version": self.service.version.label, "replicas": running}
        return JSONResponse(answer, 200 if running else 503)

    async def metrics(self, request: http.Request) -> Response:
        """Return the server's figures in Prometheus's text format."""
        if refusal := await self.access.refusal(request.scope):
            return _response_to(refusal)
        figures = generate_latest(self.service.metrics.registry)
        return Response(figures, media_type=CONTENT_TYPE_LATEST)

    async def _answer(self, request: http.Request) -> Response:
        """Check a request, queue it, and wait for its answers for as long as its client does."""
        if refusal := await self.access.refusal(request.scope):
            return _response_to(refusal)
        version = self.service.version
        if request.scope["path"].removeprefix("/") not in (version.command, TRANSLATE.command):
            return _response_to(Failure(404, f"This model answers at /{version.command}."))
        limits = version.shipment.limits
        try:
            result = self.service.batcher.submit(_parse(await _body_of(request, limits), limits))
        except InputError as error:
            return _response_to(Failure(400, str(error)))
        except QueueFull:
            return _response_to(Failure(503, "The queue is full. Ask again."))
        except http.ClientDisconnect:
            return _response_to(CLIENT_GONE)
        hung_up = asyncio.ensure_future(request.receive())  # After the body, nothing else comes.
        either: list[asyncio.Future[Any]] = [result, hung_up]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            hung_up.cancel()
            result.cancel()
        if result.cancelled():
            return _response_to(CLIENT_GONE)
        version, outcome = result.result()
        if isinstance(outcome, Failure):
            return _response_to(outcome)
        return JSONResponse({"version": version.label, "translations": outcome})


def _response_to(failure: Failure) -> Response:
    """Return the response that tells a client of a failure."""
    return JSONResponse({"error": failure.message}, failure.status, HEADERS.get(failure.status))


async def _body_of(request: http.Request, limits: Limits) -> bytes:
    """Read a request's body. Raise InputError once it is larger than the limits could need."""
    name = "ATTNFLOW_MAX_REQUEST_CHARACTERS"
    # The texts and the glossary may each have that many, and as much again is left for the syntax.
    most = 3 * BYTES_PER_CHARACTER * limits.values[name] + 16 * limits.values["ATTNFLOW_MAX_TEXTS"]
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise InputError(f"The request has more than the limit of {most:,} bytes ({name}).")
    return bytes(body)


def _parse(body: bytes, limits: Limits) -> Request:
    """Return the request in a body of JSON. Raise InputError if it is wrong or past a limit."""
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request is not valid JSON: {error}. {EXAMPLE}") from None
    texts = given.pop("texts", None) if isinstance(given, dict) else None
    if not texts or not isinstance(texts, list):
        raise InputError(f"The request holds no list of texts. {EXAMPLE}")
    limits.check_texts(texts)
    return Request(texts, read_parameters(given, limits))
