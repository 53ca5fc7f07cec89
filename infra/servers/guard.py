"""A server that answers only the user who started it, and no web page but its own.

The user is known by the connection itself. So there is no secret for a link to leak, and no cookie,
which a browser would also send to another user's server on another port.
"""

import argparse
import asyncio
import os
import re
import signal
import socket
import threading
import time
from dataclasses import dataclass

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from .peers import is_owner

OTHER_USER = "This server answers only the user who started it."
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # a tunnel has its own port


@dataclass(frozen=True)
class OwnerOnly:
    """ASGI middleware that refuses every request from another user or from another site's page."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":  # the server's own start and end, and no request
            await self.app(scope, receive, send)
            return
        cause = await asyncio.to_thread(refusal, scope)
        if not cause:
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse(cause, 403)(scope, receive, send)


def refusal(scope: Scope) -> str | None:
    """Return the reason to refuse an ASGI request, or None if it may be answered."""
    if not (scope["client"] and is_owner(scope["client"], scope["server"])):
        return OTHER_USER
    return page_refusal(scope)


def page_refusal(scope: Scope) -> str | None:
    """Return the reason to refuse a request that a web page may have made, or None if none did."""
    headers = Headers(scope=scope)
    if not LOOPBACK_HOST.fullmatch(headers.get("host", "")):  # as after DNS rebinding
        return "This server answers only as 127.0.0.1 or localhost."
    if _is_from_another_site(headers, scope.get("method"), scope["server"][1]):
        return "This server answers no other site's page."
    return None


def _is_from_another_site(headers: Headers, method: str | None, port: int) -> bool:
    """Return whether a foreign page, even on another port, made the browser send this request.

    A click on a plain link does not count.
    """
    if "origin" in headers:
        return headers["origin"] not in (f"http://{headers['host']}", f"http://localhost:{port}")
    is_click_on_a_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_click_on_a_link


def listener_of_command() -> socket.socket:
    """Parse the server's command line, and return the listening socket that it names.

    With `--parent`, also start a thread that ends the server when that process ends.
    """
    parser = argparse.ArgumentParser()
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--fd", type=int, help="a socket that listens already")
    where.add_argument("--port", type=int, help="a port on loopback")
    parser.add_argument("--parent", type=int, help="a process to end with, however that one ends")
    arguments = parser.parse_args()
    if arguments.parent:
        threading.Thread(target=_end_with, args=[arguments.parent], daemon=True).start()
    if arguments.fd is None:
        return socket.create_server(("127.0.0.1", arguments.port))
    listener = socket.socket(fileno=arguments.fd)
    listener.set_inheritable(False)
    return listener


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Serve an application on a socket, to its owner alone, until a signal ends it."""
    config = uvicorn.Config(
        OwnerOnly(app),
        proxy_headers=False,  # or X-Forwarded-For could name the owner's end of a connection
        log_level="warning",
        timeout_graceful_shutdown=2,
    )
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        return


def _end_with(parent: int) -> None:
    """Wait until the parent process has gone, and then kill this server's process group."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)  # the group that it leads holds only what it started
