"""Which of the engines' errors are worth waiting out."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository

from attnflow.infra.tracking.client import is_outage


@pytest.mark.parametrize(("status", "passes"), [(403, False), (413, False), (503, True)])
def test_an_upload_that_is_refused_for_good_is_not_an_outage(tmp_path, status, passes):
    class Refusing(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(status)

    (file := tmp_path / "a.txt").write_text("text")
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(Exception, match=str(status)) as caught:
            HttpArtifactRepository(f"http://127.0.0.1:{server.server_port}/a").log_artifact(
                str(file)
            )
        server.shutdown()
    assert is_outage(caught.value) == passes
