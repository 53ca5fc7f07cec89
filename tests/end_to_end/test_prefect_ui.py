"""Prefect's real UI as the control room, in a real browser, with only `attnflow ui` behind it."""

import re
import signal
import sqlite3
import stat
import sys
import threading
from pathlib import Path

import httpx
import pytest
import released
from commands import Workplace, curve, mlflow_client, wait_until
from prefect_server import Prefect, needs_chromium, press

pytestmark = [pytest.mark.slow, needs_chromium]

STEPS = 3000
LONG = "small.yaml", f"train.steps={STEPS}", "train.checkpoint_every=1500", "train.log_every=50"


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    """In a home of an earlier release, whose data stages are cached."""
    released.unpack(folder := tmp_path_factory.mktemp("room"))
    with Workplace(folder) as place:
        ui = place.spawn([sys.executable, "-m", "attnflow", "ui"], "ui.txt")
        prefect = Prefect.of(place, "ui.txt")
        with prefect.browser(folder / "last.png") as page:
            yield place, prefect, page
        ui.send_signal(signal.SIGINT)
        assert ui.wait(120) == 0 and not place.processes()


def shows(page, words):
    from playwright.sync_api import expect

    expect(page.get_by_text(words).filter(visible=True).first).to_be_visible()


def newest(place, attempt=1):
    def ended():
        record = place.records()[-1]
        return record["settled"] and record["attempt"] == attempt and record

    return wait_until(ended, every=0.5)


def saved_step(record):
    return int(re.search(r"saved at step ([\d,]+)", record["cause"])[1].replace(",", ""))


def test_the_server_asks_for_a_password_that_only_the_owner_can_read(room):
    place, prefect, _ = room
    assert stat.S_IMODE((place.home / "prefect/password").stat().st_mode) == 0o600
    assert httpx.post(f"{prefect.address}/api/flow_runs/filter", json={}).status_code == 401


def test_a_request_that_meets_a_busy_database_is_answered_once_that_is_free(room):
    place, prefect, _ = room
    deployment = prefect.api.get("deployments/name/attnflow/small").json()["id"]
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}
    database = sqlite3.connect(place.home / "prefect/prefect.db", 60, check_same_thread=False)
    database.execute("begin immediate")
    threading.Timer(2, database.close).start()
    reply = prefect.api.post(f"deployments/{deployment}/create_flow_run", json={"state": later})
    assert reply.status_code == 201 and reply.elapsed.total_seconds() > 1
    prefect.api.delete(f"flow_runs/{reply.json()['id']}").raise_for_status()


def test_a_commands_run_is_watched_cancelled_retried_paused_and_resumed(room):
    place, prefect, page = room
    tracker = f"sqlite:///{place.folder}/elsewhere/mlflow.db"  # which `ui` was not told of
    (place.folder / "elsewhere").mkdir()
    place.environment["MLFLOW_TRACKING_URI"] = tracker
    command = place.start("run", *LONG)
    del place.environment["MLFLOW_TRACKING_URI"]
    link = wait_until(lambda: re.search(r"http://\S+/flow-run/(\S+)", place.errors), every=0.5)
    id = link[1]

    def progress():
        bars = [each for each in prefect.of_run("artifacts", id) if each["type"] == "progress"]
        return max((bar["data"] for bar in bars if "loss" in bar["description"]), default=0)

    wait_until(progress, every=0.5)
    with page.expect_response(re.compile("graph-v2")) as drawn:
        page.goto(link[0])
    nodes = dict(drawn.value.json()["nodes"])
    edges = {(nodes[p["id"]]["label"], n["label"]) for n in nodes.values() for p in n["parents"]}
    assert {("download", "ingest"), ("clean", "vocab"), ("tokenize", "train")} <= edges
    shows(page, "560 pairs kept")
    page.screenshot(path=place.folder / "graph.png")
    page.get_by_role("tab", name="Artifacts").click()
    shows(page, re.compile(r"train: step [\d,]+ loss \d"))
    page.screenshot(path=place.folder / "artifacts.png")

    press(page, "Cancel")
    assert command.wait(120) == 75 and "Cancelled in Prefect" in place.errors
    cancelled = newest(place)
    assert prefect.run(id)["state"]["message"] == cancelled["cause"]
    tasks = {task["name"]: task["state_name"] for task in prefect.of_run("task_runs", id)}
    assert (prefect.run(id)["state_type"], tasks["train"]) == ("CANCELLED", "Cancelled")

    assert prefect.run(id)["tags"].count("cancelled") == 1
    press(page, "Retry")
    wait_until(lambda: f"from step {saved_step(cancelled):,}" in prefect.log(id), every=1)
    wait_until(lambda: progress() > 100 * saved_step(cancelled) / STEPS + 1, every=0.5)
    assert "cancelled" not in prefect.run(id)["tags"]
    page.reload()
    shows(page, "Running")
    page.screenshot(path=place.folder / "retried.png")
    press(page, "Pause")
    paused = newest(place, attempt=2)
    assert paused["cause"].startswith("Paused") and not place.processes("ray::")
    assert saved_step(cancelled) < saved_step(paused) < STEPS
    assert prefect.run(id)["state_name"] == "Suspended"

    press(page, "Resume")
    finished = newest(place, attempt=3)
    assert prefect.run(id)["state_type"] == "COMPLETED", finished["cause"]
    assert f"from step {saved_step(paused):,}" in prefect.log(id)
    assert not re.search(r"(?m)^\d+%", prefect.log(id))
    assert finished["run_id"] == cancelled["run_id"]
    losses = curve(mlflow_client(place.folder / "elsewhere"), finished["run_id"], "train/loss")
    assert [step for step, _ in losses] == list(range(50, STEPS + 1, 50))

    unbroken = place.run("run", *LONG, "--rerun", "train", "--until", "average")
    assert unbroken["stages"]["train"]["state"] == "ran"
    models = (unbroken["model"], finished["stages"]["average"]["path"])
    assert len({Path(each, "model.safetensors").read_bytes() for each in models}) == 1


def test_a_stored_schedules_form_takes_overrides_and_a_name(room):
    place, prefect, page = room
    deployment = prefect.api.get("deployments/name/attnflow/small").json()
    page.goto(f"{prefect.address}/v2/deployments/deployment/{deployment['id']}")
    page.get_by_role("tab", name="Description").click()
    shows(page, "It runs this recipe")
    shows(page, "batch_tokens:")
    page.screenshot(path=place.folder / "schedule.png")
    page.goto(f"{prefect.address}/v2/deployments/deployment/{deployment['id']}/run")
    page.get_by_label("Run Name").fill("my trial")
    page.get_by_label("overrides").fill("decode.beam=1 'description=two words'")
    page.screenshot(path=place.folder / "form.png")
    assert not re.search("run_name|d_model", page.locator("form").inner_text())
    with page.expect_response(re.compile("create_flow_run")) as made:
        page.get_by_role("button", name="Submit").click()
    run = prefect.reach(made.value.json()["id"], "COMPLETED", "FAILED", "CRASHED")
    assert (run["name"], run["state_type"]) == ("my trial", "COMPLETED")
    record = newest(place)
    assert record["name"].startswith("small-my-trial-") and record["recipe"]["decode"]["beam"] == 1
    assert record["recipe"]["description"] == "two words"
    assert place.run("status", "my trial")["runs"][0]["name"] == record["name"]


@pytest.mark.parametrize(
    ("overrides", "state", "said"),
    [
        ("train.step=1", "FAILED", "Did you mean train.steps?"),
        ("sweep.seeds=[1]", "COMPLETED", "Beginning flow run"),
    ],
)
def test_the_homes_form_names_a_mistake_and_runs_a_sweep(room, overrides, state, said):
    place, prefect, _ = room
    (home,) = (d for d in prefect.post("deployments/filter") if d["name"].startswith("home-"))
    asked = {"recipe": "small.yaml", "overrides": overrides}
    id = prefect.post(f"deployments/{home['id']}/create_flow_run", parameters=asked)["id"]
    assert prefect.reach(id, "COMPLETED", "FAILED", "CRASHED")["state_type"] == state
    wait_until(lambda: said in prefect.log(id), 30, every=1)
    assert bool(newest(place)["sweep"]) == ("sweep" in overrides)
