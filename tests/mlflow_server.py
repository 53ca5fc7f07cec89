"""A separate MLflow server with its artifacts in S3, and a gateway before it that can refuse."""

import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
from s3_server import s3_server

from attnflow.infra.deploy import engines
from attnflow.infra.processes import free_port


class Gateway(ThreadingHTTPServer):
    """It passes requests on, except those that match a pattern in `replies`."""

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.behind, self.url = behind, f"http://127.0.0.1:{self.server_port}"
        self.replies = {}  # a pattern for "PUT /path", and its status and body


class _Forwarding(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request, replies = f"{self.command} {self.path}", dict(self.server.replies)
        status, content = next(
            (reply for pattern, reply in replies.items() if re.search(pattern, request)), None
        ) or self.passed_on(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def passed_on(self, body):
        kind = {"Content-Type": self.headers.get("Content-Type", "application/octet-stream")}
        try:
            reply = self.server.behind.request(self.command, self.path, content=body, headers=kind)
        except httpx.TransportError:
            return 502, b"<h1>Bad Gateway</h1>"
        return reply.status_code, reply.content

    def log_message(self, *_):
        pass


@contextmanager
def mlflow_server(folder):
    """The server, its gateway, and its S3."""
    for part in ("s3", "mlflow"):
        (folder / part).mkdir()
    with s3_server(folder / "s3") as s3:
        server = engines.mlflow(folder / "mlflow", port := free_port(), "", s3)
        server.environment["MLFLOW_BACKEND_STORE_URI"] = "sqlite:///mlflow.db"
        server.start()
        try:
            server.wait()
            direct = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
            with direct, Gateway(direct) as gateway:
                Thread(target=gateway.serve_forever, daemon=True).start()
                yield server, gateway, s3
                gateway.shutdown()
        finally:
            server.kill()
