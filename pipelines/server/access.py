"""Who may ask the server: whoever has its token, or without a token only the user who runs it."""

import asyncio
import hmac
import ipaddress
import os
import socket

from starlette.datastructures import Headers
from starlette.types import Scope

from ... import InputError
from ...infra.servers.guard import OTHER_USER, page_refusal
from ...infra.servers.peers import is_owner
from .replica import Failure

TOKEN = "ATTNFLOW_SERVE_TOKEN"
SHORTEST_TOKEN = 16
REMEMBERED_CONNECTIONS = 4096


def listen(host: str, port: int) -> tuple[socket.socket, str | None]:
    """Return a listening socket, and the token that its clients need. Only loopback needs none."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be at most 65535, and not below 0: it is {port}.")
    token = os.environ.get(TOKEN, "").strip() or None
    if token and (len(token) < SHORTEST_TOKEN or not token.isascii()):
        raise InputError(f"{TOKEN} must have at least {SHORTEST_TOKEN} characters, all of ASCII.")
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise InputError(f"--host must be an IP address, such as 0.0.0.0, not {host!r}.") from None
    if not token and str(address) != "127.0.0.1":
        raise InputError(
            f"To listen on {host}, the server needs a token for its clients. Set one, such as by: "
            f"export {TOKEN}=$(openssl rand -hex 32)"
        )
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}.") from None
    # Its connections inherit this. Without it, the body of each answer would be held for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, token


class Access:
    """The check of who is asking."""

    def __init__(self, token: str | None) -> None:
        self._token = token
        # Uvicorn gives every request of a connection the very same tuple as its client, and a later
        # connection from that port another. So the kernel is asked only once for each connection.
        self._owners_connections: dict[int, object] = {}  # such tuples, by their `id`

    async def refusal(self, scope: Scope) -> Failure | None:
        """Return why a request is refused, or None if it may be answered."""
        if self._token:
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(), self._token.encode())
            if scheme.lower() == "bearer" and is_right:
                return None
            return Failure(401, "Send the server's token, as `Authorization: Bearer TOKEN`.")
        if not await self._is_from_owner(scope):
            return Failure(403, f"{OTHER_USER} To let others in, start it with {TOKEN} set.")
        cause = page_refusal(scope)
        return Failure(403, cause) if cause else None

    async def _is_from_owner(self, scope: Scope) -> bool:
        """Return whether the user who runs the server has made a request's connection."""
        client = scope["client"]
        known = self._owners_connections
        if id(client) in known:
            return True
        if not (client and await asyncio.to_thread(is_owner, client, scope["server"])):
            return False
        if len(known) >= REMEMBERED_CONNECTIONS:
            known.clear()
        known[id(client)] = client
        return True
