"""The command `schedule --notify`, beside a running `ui`."""

import json
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import released
from commands import Workplace, wait_until
from prefect_server import Prefect

pytestmark = pytest.mark.slow

YEARLY = "--cron", "0 2 1 7 *", "--timezone", "UTC"


@pytest.fixture
def place(tmp_path):
    released.unpack(tmp_path)
    with Workplace(tmp_path) as place:
        yield place


@pytest.fixture
def listener():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := server.status) == 200:
                server.taken.append(message)
            self.send_response(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.taken = 500, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def serve(place):
    words = "schedule", "small.yaml", *YEARLY, "--notify", "team"
    command = place.spawn([sys.executable, "-m", "attnflow", *words], "served.txt")
    wait_until(lambda: "small runs at" in said(place) or command.poll(), every=0.5)
    assert command.poll() is None, said(place)
    return command


def said(place):
    return (place.folder / "served.txt").read_text()


def test_a_refused_alert_arrives_later_and_only_ctrl_c_pauses_the_schedule(place, listener):
    place.spawn([sys.executable, "-m", "attnflow", "ui"], "ui.txt")
    prefect = Prefect.of(place, "ui.txt")
    kind = prefect.api.get("block_types/slug/custom-webhook").json()["id"]
    schema = prefect.post("block_schemas/filter", block_schemas={"block_type_id": {"any_": [kind]}})
    data = {"name": "team", "url": f"http://127.0.0.1:{listener.server_port}"}
    ids = {"block_type_id": kind, "block_schema_id": schema[0]["id"]}
    prefect.post("block_documents/", name="team", data=data, **ids)

    def schedule():
        return prefect.api.get("deployments/name/attnflow/small").json()

    command = serve(place)
    path = f"deployments/{schedule()['id']}/create_flow_run"
    run = prefect.post(path, parameters={"overrides": "train.stepz=1"})["id"]
    wait_until(lambda: "Nobody was told" in prefect.log(run), 120, every=2)
    listener.status = 200
    command.send_signal(signal.SIGTERM)  # as when its machine shuts down
    assert command.wait(60) == 0 and not schedule()["paused"]
    assert "small stays switched on: `attnflow ui` starts its runs" in said(place)
    (message,) = wait_until(lambda: listener.taken, 180, every=1)  # `ui` has taken the alert over
    assert "train.stepz" in message["body"]

    command = serve(place)
    assert "Ctrl-C pauses the schedule" in said(place)
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 0 and "small is paused" in said(place)
    planned = {"state": {"type": {"any_": ["SCHEDULED"]}}}
    assert schedule()["paused"] and prefect.post("flow_runs/filter", flow_runs=planned) == []
    assert len(listener.taken) == 1
