"""Asking Prefect's server again when its SQLite file is busy, which its UI does not do."""

import asyncio
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BUSY = 503
PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)  # seconds before each further try


@dataclass(frozen=True)
class RetryWhenBusy:
    """ASGI middleware that repeats a request to which the application answers 503.

    A transaction that reads and then writes fails at once while another one writes. It is rolled
    back, so Prefect's own client repeats such requests too.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return
        for pause in PAUSES:
            if await self._try(scope, _replaying(body, receive), send):
                return
            await asyncio.sleep(pause)
        await self.app(scope, _replaying(body, receive), send)

    async def _try(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Pass a request on, and return whether it was answered. A 503 is held back."""
        is_busy = False

        async def send_unless_busy(message: Message) -> None:
            nonlocal is_busy
            is_busy = is_busy or message.get("status") == BUSY
            if not is_busy:
                await send(message)

        try:
            await self.app(dict(scope), receive, send_unless_busy)  # Routing changes the scope.
        except Exception:  # Starlette raises an error again after it has answered for it.
            if not is_busy:
                raise
        return not is_busy


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Return an ASGI `receive` that gives this body, and then whatever else the client sends."""
    messages: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return messages.pop() if messages else await receive()

    return replay
