"""Real schedules, fired by the clock."""

import signal
import sys

import pytest
import released
import tiny
from commands import Workplace, wait_until
from prefect_server import Prefect

pytestmark = pytest.mark.slow

EVERY_MINUTE = "--cron", "* * * * *", "--timezone", "Asia/Tokyo"


@pytest.fixture
def place(tmp_path):
    released.unpack(tmp_path)
    with Workplace(tmp_path) as place:
        yield place


def serve(place, *words):
    command = place.spawn([sys.executable, "-m", "attnflow", *words], "served.txt")
    return command, Prefect.of(place, "served.txt")


def said(place, words):
    return wait_until(lambda: words in (place.folder / "served.txt").read_text(), every=0.5)


def listing(place):
    """Its first line."""
    return place.start("schedule", "--list").communicate()[0].splitlines(keepends=True)[0]


def write_corpus(place, pairs):
    rows = zip(*(tiny.text("train", code)[:pairs] for code in ("en", "de")), strict=True)
    (place.folder / "memory.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows))


def ended(place, count):
    """The record of that new run. The home has three from before."""

    def enough():
        records = [record for record in place.records()[3:] if record["settled"]]
        return records[count - 1] if len(records) >= count else None

    return wait_until(enough, 600, every=0.5)


def ran(record):
    return [name for name, stage in record["stages"].items() if stage["state"] == "ran"]


def test_a_schedule_that_an_earlier_release_stored_fires_once_it_is_switched_on(place):
    _, prefect = serve(place, "ui")
    assert listing(place) == 'small  "* * * * *" (UTC)  paused\n'
    deployment = prefect.api.get("deployments/name/attnflow/small").json()
    prefect.api.post(f"deployments/{deployment['id']}/resume_deployment").raise_for_status()
    record = ended(place, 1)
    # Text is handled otherwise today. It comes out the same, so nothing is trained again.
    assert (record["state"], ran(record)) == ("finished", ["ingest", "clean", "vocab", "evaluate"])
    assert prefect.run(record["flow_run_id"])["name"] == record["name"]
    # Its lease would not outlive a restart of the server, and the run would be cancelled.
    assert deployment["global_concurrency_limit"] is None


def test_a_schedule_trains_idles_tells_of_a_failure_and_the_command_retries_that_flow_run(place):
    write_corpus(place, 500)
    (rule := place.folder / "rule.py").write_text(code := "def keep(*_):\n    return True\n")
    recipe = "small.yaml", "data.train=memory.tsv", "clean.filter=rule.py:keep"
    server, prefect = serve(place, "schedule", *recipe, *EVERY_MINUTE)
    assert "train" in ran(first := ended(place, 1)) and first["registered"] == "models:/small/2"
    assert ran(ended(place, 2)) == []
    assert listing(place) == 'small  "* * * * *" (Asia/Tokyo)  served\n'

    rule.unlink()
    failed = wait_until(lambda: [r for r in place.records() if r["state"] == "failed"], every=1)[0]
    said(place, f"{failed['name']} failed: clean.filter")
    deployment = prefect.api.get("deployments/name/attnflow/small").json()
    switch = f"deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"
    prefect.api.patch(switch, json={"active": False}).raise_for_status()
    said(place, "small is switched off in Prefect")
    rule.write_text(code)
    assert place.run("retry", failed["name"])["run_id"] == failed["run_id"]
    runs = prefect.post("flow_runs/filter", flow_runs={"name": {"any_": [failed["name"]]}})
    assert [run["state_type"] for run in runs] == ["COMPLETED"]

    assert place.start("schedule", "--remove", "small").wait() == 0
    assert server.wait(60) == 0 and said(place, "has been removed")
    assert listing(place) == "No schedules.\n" and not place.processes()


def test_ctrl_c_saves_a_schedules_run_and_one_started_by_hand_has_waited_visibly(place):
    recipe = "schedule", "small.yaml", "train.steps=100000", *EVERY_MINUTE
    before = set(place.home.glob("store/trajectories/*/curves/*"))
    server, prefect = serve(place, *recipe)
    wait_until(lambda: set(place.home.glob("store/trajectories/*/curves/*")) - before, every=0.5)
    deployment = prefect.api.get("deployments/name/attnflow/small").json()["id"]
    by_hand = prefect.post(f"deployments/{deployment}/create_flow_run")["id"]
    wait_until(lambda: "Waiting: the schedule's last run" in prefect.log(by_hand), every=1)
    wait_until(lambda: prefect.run(by_hand)["state_name"] == "Queued", 30)
    said(place, "Skipped: the schedule's last run")
    prefect.set_state(by_hand, "CANCELLING")
    server.send_signal(signal.SIGINT)
    assert server.wait(120) == 0 and not place.processes()
    stopped = ended(place, 1)
    assert stopped["cause"].startswith("Stopped by Ctrl-C. Training is saved at step")

    server, prefect = serve(place, *recipe)  # its slot is free again
    assert prefect.run(stopped["flow_run_id"])["state_type"] == "CANCELLED"
    said(place, "carrying on from step")
    server.kill()
    assert "the process that started it is gone" in ended(place, 2)["cause"]
    assert "not running" in listing(place)
    wait_until(lambda: not place.processes(), 30)
