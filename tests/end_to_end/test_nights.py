"""Nights that nobody watches, on real servers, with a webhook for whoever would be told."""

import json
import signal
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import released
import tiny
from commands import Workplace, wait_until
from prefect_server import Prefect, separate_server

from attnflow.infra.home import Home
from attnflow.infra.processes import free_port
from attnflow.infra.tracking.moving import follow_move

pytestmark = pytest.mark.slow

# Each new model wins its contest, so that only a gate or a rollback can hold one back.
RECIPE = "small.yaml", "data.train=memory.tsv", "registry={margin: -100, max_shrink: 0.2}"
NEVER = "--cron", "0 2 29 2 *", "--timezone", "UTC"


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def place(tmp_path):
    """Its champion is version 1, which an earlier release trained on 560 pairs."""
    follow_move(Home(released.unpack(tmp_path)))
    with Workplace(tmp_path) as place:
        export(place, 600)
        yield place


def export(place, pairs):
    rows = zip(*(tiny.text("train", code)[1000:][:pairs] for code in ("en", "de")), strict=True)
    (place.folder / "memory.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows))


def add_block(prefect, webhook):
    kind = prefect.api.get("block_types/slug/custom-webhook").json()["id"]
    schema = prefect.post("block_schemas/filter", block_schemas={"block_type_id": {"any_": [kind]}})
    data = {"name": "team", "url": f"http://127.0.0.1:{webhook.server_port}"}
    data["json_data"] = {"subject": "{{subject}}", "body": "{{body}}"}
    ids = {"block_type_id": kind, "block_schema_id": schema[0]["id"]}
    prefect.post("block_documents/", name="team", data=data, **ids)


def serve(place, *words):
    command = place.spawn([sys.executable, "-m", "attnflow", "schedule", *words], "served.txt")
    log = place.folder / "served.txt"
    wait_until(lambda: "small runs at" in log.read_text() or command.poll(), every=0.5)
    assert command.poll() is None, log.read_text()
    return command


def in_a_minute():
    due = (datetime.now(UTC) + timedelta(seconds=100)).replace(second=0, microsecond=0)
    return due, ("--cron", f"{due.minute} {due.hour} * * *", "--timezone", "UTC")


def serve_mlflow(place):
    address = f"http://127.0.0.1:{(port := free_port())}"
    place.environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    options = (
        f"--port={port}",
        "--workers=1",
        f"--backend-store-uri=sqlite:///{place.home}/mlflow.db",
    )
    quiet = "--uvicorn-opts=--no-access-log"  # nobody reads its standard output
    place.spawn([sys.executable, "-m", "mlflow", "server", *options, quiet], "mlflow.txt")
    place.environment["MLFLOW_TRACKING_URI"] = address
    api = httpx.Client(
        base_url=f"{address}/api/2.0/mlflow", transport=httpx.HTTPTransport(retries=9), timeout=120
    )
    api.get("registered-models/search").raise_for_status()
    return api


def test_five_nights(place, webhook):
    prefect, mlflow = separate_server(place), serve_mlflow(place)
    place.environment["PREFECT_API_URL"] = f"{prefect.address}/api"
    add_block(prefect, webhook)
    slip = place.run("schedule", *RECIPE, *NEVER, "--notify", "taem", status=2)["error"]
    assert "Name one of custom-webhook/team" in slip
    watched = "--notify", "custom-webhook/team", "--keep", "1"
    server = serve(place, *RECIPE, *NEVER, *watched)
    schedule = prefect.api.get("deployments/name/attnflow/small").json()["id"]
    alias = {"name": "small", "alias": "champion"}

    def night():
        id = prefect.post(f"deployments/{schedule}/create_flow_run")["id"]
        prefect.reach(id, "COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        wait_until(lambda: place.records()[-1]["settled"], every=0.5)
        champion = mlflow.get("registered-models/alias", params=alias).json()["model_version"]
        return prefect.events(id), int(champion["version"]), place.records()[-1]

    assert night()[:2] == (["attnflow.run.promoted"], 2)
    assert night()[:2] == (["attnflow.run.unchanged"], 2)

    export(place, 300)
    events, champion, halved = night()
    assert (events, champion, halved["exit_status"]) == (["attnflow.run.rejected"], 2, 1)
    assert list(halved["stages"]) == ["download", "ingest", "clean"]
    (call,) = wait_until(lambda: webhook.calls, 60)
    assert call["subject"] == "attnflow small: rejected"
    assert call["body"].startswith(halved["cause"]) and "has shrunk by 5" in halved["cause"]
    assert halved["run_id"] in call["body"] and call["body"].endswith(halved["flow_run_id"])

    export(place, 600)
    mlflow.post("registered-models/alias", json=alias | {"version": "1"}).raise_for_status()
    events, champion, after = night()
    assert (events, champion) == (["attnflow.run.unchanged"], 1)
    assert "a person rolled it back" in after["stages"]["register"]["summary"]
    (freed,) = (name for name in {*halved["uses"]} - {*after["uses"]} if name.startswith("clean/"))
    assert not (place.home / "store" / freed).exists()
    assert all((place.home / "store" / name).exists() for name in after["uses"])

    other = "data.source=de", "data.target=en"
    refusal = place.run("schedule", *RECIPE, *other, *NEVER, status=2)["error"]
    assert "the schedule small translates en to de" in refusal
    (facts,) = place.run("schedule", "--list")["schedules"]
    assert facts["served"] and facts["next_run"].endswith("-02-29T02:00:00+00:00")
    assert (facts["last_run"]["outcome"], facts["champion"]["version"]) == ("unchanged", 1)
    assert facts["champion"]["score"] == place.records()[0]["scores"]["valid"]["bleu"]

    server.send_signal(signal.SIGTERM)
    assert server.wait(60) == 0 and len(webhook.calls) == 1
    due, tonight = in_a_minute()
    server = serve(place, *RECIPE, *tonight, *watched)
    server.send_signal(signal.SIGTERM)  # as when its machine shuts down
    assert server.wait(60) == 0 and datetime.now(UTC) < due
    wait_until(lambda: webhook.calls[1:], 200, every=1)
    assert webhook.calls[1]["subject"] == "attnflow small: missed"
    assert "Nothing may be serving" in webhook.calls[1]["body"]
    print(listing := place.start("schedule", "--list").communicate()[0], webhook.calls)
    assert "not running" in listing and "last      missed" in listing
    assert "champion  version 1, valid BLEU" in listing and len(webhook.calls) == 2

    assert place.run("schedule", "--remove", "small") == {"schedules": []}
    assert prefect.post("automations/filter") == []


def test_a_night_that_the_homes_own_server_slept_through_is_told_once_when_it_wakes(place, webhook):
    server = serve(place, *RECIPE, *NEVER)
    add_block(Prefect.of(place, "served.txt"), webhook)
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
    due, tonight = in_a_minute()
    server = serve(place, *RECIPE, *tonight, "--notify", "team")
    scheduled = {"expected_start_time": {"before_": due.isoformat()}}
    scheduled["state"] = {"type": {"any_": ["SCHEDULED"]}}
    prefect = Prefect.of(place, "served.txt")
    (run,) = wait_until(lambda: prefect.post("flow_runs/filter", flow_runs=scheduled), every=1)
    server.send_signal(signal.SIGTERM)
    assert server.wait(60) == 0 and not place.processes()

    time.sleep((due - datetime.now(UTC)).total_seconds() + 60)
    serve(place, *RECIPE, *tonight, "--notify", "team")
    wait_until(lambda: webhook.calls, 90)
    assert prefect.events(run["id"]) == ["attnflow.run.cancelled"]
    assert [call["subject"] for call in webhook.calls] == ["attnflow small: missed"]
