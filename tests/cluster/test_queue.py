"""The queue, on a real Ray cluster of one CPU. Its four GPUs are only counted, never used."""

import re
import secrets
import shutil
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
import released
from commands import Workplace, wait_until
from prefect_server import Prefect

from attnflow.infra.deploy import engines
from attnflow.infra.processes import free_port

pytestmark = pytest.mark.slow

# It takes a turn as a run does before it trains, or with `foreign` holds its part as any job might.
JOB = """
import pathlib, sys, tempfile, time
import attnflow.infra.offline, ray
from attnflow.infra.cluster.checks import check_size
from attnflow.infra.cluster.connection import Cluster
from attnflow.infra.home import Home
from attnflow.pipelines.runner.stop import StopRequest
from attnflow.pipelines.runner.queue_slot import QueueSlot
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

name, gpus = sys.argv[1], int(sys.argv[2])
say = lambda words: print(words, file=sys.stderr, flush=True)
recipe = load_recipe("demo", [f"name={name}", f"compute={{workers: {gpus}, wait_seconds: 1}}"])
record = Record.new(Home.find(), recipe)
unchecked = load_recipe("demo", "compute.device=cpu").compute  # no kernel could run on these GPUs
cluster = Cluster(pathlib.Path(tempfile.mkdtemp(dir=".")).absolute(), None, unchecked)
cluster.connect()
check_size(recipe.compute, cluster.nodes())
with QueueSlot(record, cluster, StopRequest()) as turn:
    if name == "foreign":
        ray.util.placement_group([{"GPU": gpus, "CPU": 1}]).wait(60)
    else:
        turn.wait("clean", say)
        say("cleaned")
        turn.wait("train", say)
    say(f"served on {turn.compute.device}")
    while not pathlib.Path(f"{name}.done").exists():
        say(f"free: {ray.available_resources().get('GPU', 0):g}")
        time.sleep(1)
"""


@pytest.fixture
def place(tmp_path):
    released.unpack(tmp_path)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        keys = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        head = engines.ray_head(Path(folder), port := free_port(), keys)
        head.command = [word.replace("gpus=0", "gpus=4") for word in head.command]
        head.start()
        try:
            head.wait()
            variables = keys | engines.ON_LOOPBACK | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
            with Workplace(tmp_path, **variables) as place:
                yield place
        finally:
            head.kill()


def test_gpus_go_in_the_order_of_arrival_and_one_that_waits_holds_none(place):
    (place.folder / "job.py").write_text(JOB)

    def said(name):
        return (place.folder / f"{name}.txt").read_text()

    def hear(name, words):
        wait_until(lambda: words in said(name), 120, every=0.5)

    def start(name, gpus, words):
        job = place.spawn([sys.executable, "job.py", name, str(gpus)], f"{name}.txt")
        hear(name, words)
        return job

    start("foreign", 2, "served")
    large = start("large", 4, "cleaned\nWaiting: Training needs 4 x 1 GPU")
    start("small", 1, "Waiting: Number 2 in the queue for 1 of the cluster's 4 GPU.")
    assert start("never", 5, "needs 5 x 1 GPU, and the cluster has 4. Lower").wait(60) == 1
    assert "cleaned" not in said("never") and "served" not in said("large") + said("small")
    assert set(re.findall(r"free: (\d)", said("foreign"))[1:]) == {"2"}

    (place.folder / "foreign.done").touch()
    hear("large", "served on cuda")
    hear("small", "Number 1 in the queue for 1 of the cluster's 4 GPU. In use by large-")
    assert "served" not in said("small")  # though Ray counts all four as free
    large.kill()
    hear("small", "served on cuda")
    start("beside", 3, "served on cuda")


def test_a_command_that_waits_for_a_foreign_job_can_be_cancelled_and_its_event_is_kept(place):
    (place.folder / "job.py").write_text(JOB)
    place.spawn([sys.executable, "job.py", "foreign", "1"], "foreign.txt")
    wait_until(lambda: "served" in (place.folder / "foreign.txt").read_text(), every=0.5)
    words = "small.yaml", "train.seed=3", "compute={device: cpu, wait_seconds: 0}"
    command = place.start("run", *words)
    wait_until(lambda: "Other jobs are using them" in place.errors, every=0.5)
    address, id = re.search(r"(http://[\d.:]+)\S*/runs/flow-run/(\S+)", place.errors).groups()
    prefect = Prefect(address, (place.home / "prefect/password").read_text())
    assert prefect.reach(id, "PENDING")["state_name"] == "Queued"
    prefect.set_state(id, "CANCELLING")
    assert command.wait(120) == 75 and "Cancelled in Prefect" in place.errors
    place.start("ui", log="ui.txt")
    prefect = Prefect.of(place, "ui.txt")
    assert prefect.run(id)["state_type"] == "CANCELLED"
    assert prefect.events(id) == ["attnflow.run.cancelled"]


def test_six_schedules_of_one_minute_take_turns_and_the_ui_says_who_waits_and_why(place):
    due = (datetime.now(UTC) + timedelta(seconds=150)).replace(second=0, microsecond=0)
    when = "--cron", f"{due.minute} {due.hour} * * *", "--timezone", "UTC"
    for n in range(6):
        words = "small.yaml", f"name=pair{n}", f"train.seed={10 + n}", "compute.device=cpu"
        place.start("schedule", *words, "evaluate.last_checkpoint=false", *when, log=f"{n}.txt")
    prefect = [Prefect.of(place, f"{n}.txt") for n in range(6)][-1]
    assert datetime.now(UTC) < due

    def named(state):
        return prefect.post("flow_runs/filter", flow_runs={"state": {"name": {"any_": [state]}}})

    queued = wait_until(lambda: len(runs := named("Queued")) == 5 and runs, 600, every=2)
    assert all("in the queue for 1 of the cluster's 1 CPU" in r["state"]["message"] for r in queued)
    if shutil.which("chromium"):
        from playwright.sync_api import expect

        last = max(queued, key=lambda run: run["name"])
        with prefect.browser(place.folder / "why.png") as page:
            page.goto(f"{prefect.address}/v2/runs")
            expect(page.get_by_text("Queued").first).to_be_visible()
            page.screenshot(path=place.folder / "queue.png", full_page=True)
            page.goto(f"{prefect.address}/v2/runs/flow-run/{last['id']}")
            why = re.compile(r"Waiting: Number \d in the queue .* In use by pair")
            expect(page.get_by_text(why).filter(visible=True).first).to_be_visible()
    assert any("in the queue" in str(run["waiting"]) for run in place.run("status")["runs"])

    wait_until(lambda: sum(r["settled"] for r in place.records()[3:]) == 6, 1500, every=2)
    records, turns = sorted(place.records()[3:], key=lambda each: each["name"]), []
    assert [(r["state"], r["registered"]) for r in records] == [
        ("finished", f"models:/pair{n}/1") for n in range(6)
    ]
    for record in records:
        id = record["flow_run_id"]
        assert record["asked"] == due.timestamp()
        assert prefect.events(id) == ["attnflow.run.promoted"]
        assert prefect.reach(id, "COMPLETED")["tags"][-1] == "promoted"
        stages = {task["name"]: task["end_time"] for task in prefect.of_run("task_runs", id)}
        turns.append((stages["train"], stages["register"]))
    print(due, sorted(turns))
    assert all(before[1] < after[0] for before, after in pairwise(sorted(turns)))
