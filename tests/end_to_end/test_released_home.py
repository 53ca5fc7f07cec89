"""A home that an earlier release wrote goes on working. These tests use public names alone."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
import released
from commands import Workplace, curve, mlflow_client, wait_until

import attnflow


@pytest.fixture
def place(tmp_path, monkeypatch):
    # A command that ran in this process has left its own home's address there.
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    released.unpack(tmp_path)
    with Workplace(tmp_path) as place:
        yield place


def test_every_stage_up_to_the_model_is_cached_and_every_run_opens(place, command):
    released.clean_again("small.yaml")
    plan = json.loads(command("run", "small.yaml", "--dry-run", "--json").out)["stages"]
    scored_again = ["would run", "may run"]  # since text is now handled otherwise
    assert [stage["state"] for stage in plan.values()] == ["cached"] * 7 + scored_again
    runs = json.loads(command("status", "--json").out)["runs"]
    assert [run["state"] for run in runs] == ["finished", "stopped", "finished"]
    assert all(run["name"] in command("status", run["name"]).out for run in runs)
    assert "+0.00 p=1.0000" in command("compare", runs[0]["name"], runs[2]["name"]).out


@pytest.mark.slow
def test_its_registered_model_answers_as_it_did_with_todays_code_or_its_own(place, command):
    sources, answers = map(list, zip(*place.records()[0]["samples"], strict=True))
    assert attnflow.load("models:/small@champion").translate(sources) == answers
    code = f"""
import json, mlflow, attnflow.model.folder
mlflow.set_tracking_uri("sqlite:///.attnflow/mlflow.db")
print(json.dumps(mlflow.pyfunc.load_model("models:/small/1").predict({sources})))
"""
    environment = place.environment | attnflow.infra.SWITCHES
    output = subprocess.check_output([sys.executable, "-Pc", code], env=environment)
    assert json.loads(output) == answers


def test_gc_frees_a_run_that_is_given_up_and_leaves_the_rest_cached(place, command):
    assert not json.loads(command("gc", "--yes", "--json").out)["folders"]
    freed = json.loads(command("gc", "--yes", "--abandon", "stopped", "--json").out)
    assert freed["deleted"] and freed["bytes"] > 0
    assert len(list(place.home.glob("store/trajectories/*"))) == 1
    released.clean_again("small.yaml")
    assert "would run" not in command("run", "small.yaml", "--dry-run", "--until", "average").out


@pytest.mark.slow
def test_retry_finishes_its_stopped_run(place):
    stopped = place.records()[1]
    result = place.run("retry", "stopped")
    assert "carrying on from step" in place.errors and result["run_id"] == stopped["run_id"]
    losses = curve(mlflow_client(place.home), result["run_id"], "train/loss")
    assert [step for step, _ in losses] == list(range(10, 201, 10))


@pytest.mark.slow
def test_ctrl_c_saves_a_run_that_python_started(place):
    code = """
import attnflow
try:
    attnflow.run("small.yaml", {"train.steps": 100_000})
except attnflow.Stopped as stop:
    print(stop)
"""
    before = set(place.home.glob("store/trajectories/*/curves/*"))
    script = place.python(code)
    wait_until(lambda: set(place.home.glob("store/trajectories/*/curves/*")) - before)
    script.send_signal(signal.SIGINT)
    assert "Stopped by Ctrl-C. Training is saved at step" in script.communicate(timeout=120)[0]
    assert not place.processes()


@pytest.mark.slow
def test_a_retry_that_fails_leaves_a_finished_run_as_it_was(tmp_path):
    with Workplace(tmp_path) as place:
        (corpus := tmp_path / "a.tsv").write_text("".join(f"a {n}\tb {n}\n" for n in range(99)))
        result = place.run("run", "demo", "data.train=a.tsv", "--until", "clean")
        before = place.records()
        corpus.unlink()
        shutil.rmtree(place.home / "store/ingest")
        assert "a.tsv" in place.run("retry", result["name"], status=2)["error"]
        assert place.records() == before
        assert mlflow_client(place.home).get_run(result["run_id"]).info.status == "FINISHED"
