"""An HTTP server on loopback that serves bytes and misbehaves on request.

with FileServer() as server:
    address = server.add("train.en", b"Hello\\n", faults=[Cut(3), Reply(429)])
"""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit


@dataclass
class Cut:
    """Close the connection after this many bytes of the body."""

    after: int


@dataclass
class Stall:
    """Fall silent after this many bytes of the body."""

    after: int


@dataclass
class Reply:
    """Answer this, whatever was asked."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


def redirect(address: str) -> Reply:
    return Reply(302, {"Location": address})


def json_reply(value: object, headers: dict[str, str] | None = None) -> Reply:
    return Reply(200, headers or {}, json.dumps(value).encode())


@dataclass
class Request:
    path: str
    query: dict[str, str]
    headers: Message


@dataclass
class File:
    body: bytes
    headers: dict[str, str]
    ranges: bool
    if_range: bool

    def reply(self, request: Request) -> Reply:
        wanted = re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", ""))
        versions = (None, self.headers.get("ETag"), self.headers.get("Last-Modified"))
        changed = self.if_range and request.headers.get("If-Range") not in versions
        if not wanted or not self.ranges or changed:
            return Reply(200, self.headers, self.body)
        start, size = int(wanted[1]), len(self.body)
        if start >= size:
            return Reply(416, {"Content-Range": f"bytes */{size}"})
        span = {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
        return Reply(206, self.headers | span, self.body[start:])


class FileServer:
    """Answers GET alone. `requests` lists what it was asked."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._routes: dict[str, Callable[[Request], Reply]] = {}
        self._faults = {}
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> "FileServer":
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def add(
        self,
        path: str,
        body: bytes,
        *,
        faults: Iterable[Cut | Stall | Reply] = (),
        headers: dict[str, str] | None = None,
        ranges: bool = True,
        if_range: bool = True,
    ) -> str:
        """Serve a file, or replace it, and return its address.

        Each request meets the next fault, until there are none left.
        `headers` take the place of the ETag that is otherwise sent.
        """
        if headers is None:
            headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()[:16]}"'}
        return self.route(path, File(body, headers, ranges, if_range).reply, faults=faults)

    def route(
        self,
        path: str,
        answer: Callable[[Request], Reply],
        *,
        faults: Iterable[Cut | Stall | Reply] = (),
    ) -> str:
        """Answer a path with a function, and return its address."""
        self._routes[path] = answer
        self._faults[path] = iter(faults)
        return f"{self.url}/{quote(path)}"

    def _answer(self, request: Request) -> tuple[Reply, Cut | Stall | None]:
        self.requests.append(request)
        if request.path not in self._routes:
            return Reply(404), None
        fault = next(self._faults[request.path], None)
        if isinstance(fault, Reply):
            return fault, None
        return self._routes[request.path](request), fault


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        owner, url = self.server.owner, urlsplit(self.path)
        request = Request(unquote(url.path[1:]), dict(parse_qsl(url.query)), self.headers)
        reply, fault = owner._answer(request)
        with suppress(ConnectionError):  # a client may hang up once it has the headers
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(reply.body[: fault.after] if fault else reply.body)
        if isinstance(fault, Stall):
            owner._closing.wait()

    def log_message(self, *arguments: object) -> None:
        pass
