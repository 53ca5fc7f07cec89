"""Which of MLflow's errors are worth waiting out, as its real client raises them."""

import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository

from attnflow.infra.processes import free_port
from attnflow.infra.tracking.errors import Refusal, is_outage, plain_errors

REFUSALS, OUTAGES = (401, 403, 404, 405, 413, 422, 501), (408, 429, 500, 502, 503)


class Gateway(BaseHTTPRequestHandler):
    """It answers /413/json/... with that status, and a body that is not MLflow's."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        _, status, form, _ = self.path.split("/", 3)
        self.send_response(int(status))
        self.end_headers()
        self.wfile.write(b'{"detail": "no"}' if form == "json" else b"<h1>no</h1>")

    do_PUT = do_GET


@pytest.fixture(scope="module")
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def one_try(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


@pytest.mark.parametrize("form", ["json", "html"])
def test_a_reply_is_judged_by_its_real_status(gateway, tmp_path, form):
    (file := tmp_path / "a.txt").write_text("text")
    for status in (*REFUSALS, *OUTAGES):
        address, kind = (
            f"http://{gateway}/{status}/{form}",
            Refusal if status in REFUSALS else ConnectionError,
        )
        with pytest.raises(kind, match=f"HTTP {status}"), plain_errors():
            MlflowClient(address).get_run("a")
        with pytest.raises(kind, match=str(status)), plain_errors():
            HttpArtifactRepository(f"{address}/a").log_artifact(str(file))


def test_a_closed_port_is_an_outage_and_a_failed_handshake_or_a_forbidden_folder_is_not(gateway):
    with pytest.raises(ConnectionError), plain_errors():
        MlflowClient(f"http://127.0.0.1:{free_port()}").get_run("a")
    with pytest.raises(Refusal, match="SSL"), plain_errors():
        MlflowClient(f"https://{gateway}").get_run("a")
    assert not is_outage(PermissionError(13, "")) and not is_outage(ssl.SSLCertVerificationError())
