"""attnflow within a user's own Prefect: their flow, their server and their work pool."""

import json
import sys
import time

import pytest
import released
from commands import Workplace, wait_until
from prefect_server import separate_server

pytestmark = pytest.mark.slow

# A disk on which one checkpoint's weights take a minute to write, once the file `slow` is there.
SLOW_DISK = """
import os, time
def fsync(file, real=os.fsync):
    if os.path.exists({slow!r}) and "/weights/" in os.readlink(f"/proc/self/fd/{{file}}"):
        os.remove({slow!r})
        time.sleep(60)
    real(file)
os.fsync = fsync
"""
ENDLESS = "train.steps=100000", "train.checkpoint_every=100000"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    released.unpack(folder := tmp_path_factory.mktemp("own"))
    with Workplace(folder) as place:
        server = separate_server(place)
        profile = f'active = "ours"\n[profiles.ours]\nPREFECT_API_URL = "{server.address}/api"\n'
        (folder / "prefect/profiles.toml").write_text(profile)
        yield place, server


def training(place, known):
    """The record of a new run, once that has made some steps."""
    name = wait_until(lambda: place.records()[known:], every=0.5)[0]["name"]

    def has_stepped():
        record = place.records()[known]
        assert record["state"] == "running", record["cause"]
        for shared in place.home.glob(f"store/runs/{name}.json"):
            uses = json.loads(shared.read_text())["uses"]
            curves = [place.home / "store" / each / "curves" for each in uses]
            return any(len(list(each.glob("*"))) > 3 for each in curves) and record
        return None

    return wait_until(has_stepped, every=0.5)


def settled(place):
    return wait_until(lambda: (last := place.records()[-1])["settled"] and last, every=0.5)


def test_runs_are_subflows_on_the_server_of_a_profile_and_leave_the_caller_alone(own):
    place, server = own
    script = place.python("""
import json, os, signal, subprocess
from prefect import flow, task
from prefect.runtime import flow_run
import attnflow

def own_state():
    return dict(os.environ), [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)]

@task
def one(beam):
    return attnflow.run("small.yaml", {"decode.beam": beam}, until="average").name

@flow
def nightly():
    neighbour, before = subprocess.Popen(["sleep", "600"]), own_state()
    names = [attnflow.run("small.yaml").name, *one.map([3, 4]).result()]
    assert neighbour.poll() is None and own_state() == before
    neighbour.kill()
    print(json.dumps([flow_run.id, names]))

nightly()
""")
    output, _ = script.communicate(timeout=600)
    assert script.returncode == 0, place.errors
    parent, names = json.loads(output)
    subflows = server.post("flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [parent]}})
    assert {run["name"]: run["state_type"] for run in subflows} == dict.fromkeys(names, "COMPLETED")
    assert sorted(len(server.of_run("task_runs", run["id"])) for run in subflows) == [7, 7, 9]
    assert {task["state_type"] for task in server.of_run("task_runs", parent)} == {"COMPLETED"}
    assert not place.processes("prefect_app")  # the home's own server was not started


@pytest.mark.parametrize("call", ["train()", "train.submit().result()"])
def test_cancelling_the_users_flow_saves_and_stops_the_run(own, call):
    place, server = own
    known, name = len(place.records()), f"n{len(call)}"
    script = place.python(f"""
from prefect import flow, task
import attnflow

@task
def train():
    attnflow.run("small.yaml", [*{ENDLESS}, "train.seed={len(call)}"])

@flow
def nightly():
    {call}

if __name__ == "__main__":
    nightly.serve("{name}")
""")
    path = f"deployments/name/nightly/{name}"
    id = wait_until(lambda: server.api.get(path).json().get("id"), every=1)
    parent = server.post(f"deployments/{id}/create_flow_run")["id"]
    record = training(place, known)
    server.set_state(parent, "CANCELLING")
    assert "with the flow that called it. Training is saved at step" in settled(place)["cause"]
    assert server.run(record["flow_run_id"])["state_type"] == "CANCELLED"
    assert server.reach(parent, "CANCELLED", "CRASHED", "FAILED")["state_type"] == "CANCELLED"
    assert not place.processes("ray::")
    script.terminate()


def test_a_pools_run_is_cancelled_and_a_save_of_a_minute_outlasts_the_workers_patience(own):
    place, server = own
    known, slow = len(place.records()), place.folder / "slow"
    (place.folder / "disk").mkdir()
    (place.folder / "disk/sitecustomize.py").write_text(SLOW_DISK.format(slow=str(slow)))
    paths = [str(place.folder / "disk"), *filter(None, [place.environment.get("PYTHONPATH")])]
    place.environment |= {"PREFECT_API_URL": f"{server.address}/api", "PYTHONPATH": ":".join(paths)}
    place.environment["ATTNFLOW_HOME"] = str(place.home)
    worker = [sys.executable, "-m", "prefect", "worker", "start", "--type=process", "--pool=gpus"]
    place.spawn(worker, "worker.txt")
    wait_until(lambda: server.api.get("work_pools/gpus").is_success, every=1)
    schedule = "schedule", "small.yaml", *ENDLESS, "train.seed=3", "--cron", "* * * * *"
    assert place.start(*schedule, "--pool", "gpus").wait() == 0, place.errors

    id = training(place, known)["flow_run_id"]
    server.api.post(f"deployments/{server.run(id)['deployment_id']}/pause_deployment")
    slow.touch()
    server.set_state(id, "CANCELLING")
    cancelled = time.monotonic()
    assert server.reach(id, "CANCELLED", "CRASHED")["state_type"] == "CANCELLED"
    place.run("status")  # which tidies up after dead runs, and must leave this one be
    record = settled(place)
    assert time.monotonic() - cancelled > 60 and not slow.exists()
    step = record["cause"].removeprefix("Cancelled in Prefect. Training is saved at step ")[:-1]
    assert int(step.replace(",", "")) > 30 and server.run(id)["state_type"] == "CANCELLED"
    assert not place.processes("ray::")

    time.sleep(60)  # as docs/runs.md asks, since the worker has yet to report the exit
    server.set_state(id, "SCHEDULED")  # Retry
    wait_until(lambda: f"carrying on from step {step}" in server.log(id), every=1)
    server.set_state(id, "CANCELLING")
    assert (settled(place)["attempt"], len(place.records())) == (2, known + 1)
    assert server.reach(id, "CANCELLED", "CRASHED")["state_type"] == "CANCELLED"
