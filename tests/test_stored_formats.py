"""The models, exports and home that commit c65e96d wrote. These tests use public names alone.

stored/format-6.zip has a folder for each kind of model, named after its format, and their answers.
stored/home-2.zip is a project with a finished and registered run of small.yaml, a paused schedule
of it, and a run of lora.yaml that Ctrl-C stopped at step 103.
"""

import json
import shutil
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from commands import Workplace, curve, mlflow_client
from workspaces import LocalRun

import attnflow
from attnflow.pipelines.recipe.loading import load_recipe

STORED = Path(__file__).with_name("stored")
with zipfile.ZipFile(STORED / "format-6.zip") as archive:
    ANSWERS = json.loads(archive.read("then.json"))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of the tiny models' poor text


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with zipfile.ZipFile(STORED / "format-6.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def place(tmp_path, monkeypatch):
    # A command that ran in this process has left its own home's address there.
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with zipfile.ZipFile(STORED / "home-2.zip") as archive:
        archive.extractall(tmp_path)
    with Workplace(tmp_path) as place:
        yield place


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_or_an_export_answers_as_it_did(models, name):
    for case in ANSWERS[name]:
        model = attnflow.load(models / name, trust_code=True, target=case["target"])
        model = model.using(replace(model.decode, **case.get("decode", {})))
        results = model.predict(list(case["answers"]), details=True)
        assert [result.text for result in results] == list(case["answers"].values())
        assert model.confidence_fit is None and all(0 < each.confidence <= 1 for each in results)


def test_the_homes_runs_open_and_its_model_answers_as_it_did(place, command):
    runs = json.loads(command("status", "--json").out)["runs"]
    assert sorted(run["state"] for run in runs) == ["finished", "stopped"]
    source, answer = place.records()[0]["samples"][0]
    for reference in ("small", "models:/small@champion"):
        model = attnflow.load(reference)
        assert (model.decode.beam, model.decode.length_penalty) == (2, 1.5)
        assert model.translate([source]) == [answer]


def test_mlflow_runs_the_homes_model_with_its_own_code_beside_todays(place, command, monkeypatch):
    source, answer = place.records()[0]["samples"][0]
    assert attnflow.load("models:/small/1").translate([source]) == [answer]
    from mlflow.pyfunc import load_model

    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts the model's code first on it.
    (saved,) = place.home.glob("mlflow-artifacts/small/models/*/artifacts")
    assert load_model(str(saved)).predict([source]) == [answer]
    assert attnflow.load("models:/small/1").translate([source]) == [answer]


@pytest.mark.usefixtures("one_thread")
def test_the_homes_stopped_fine_tuning_carries_on_and_keeps_what_it_is_found_by(place):
    run = LocalRun(place.home)
    run.recipe = load_recipe(str(place.folder / "lora.yaml"))
    run.until("train")
    assert any("carrying on from step 103" in note for note in run.live.notes)
    for entry in place.home.glob("store/vocab/*"):  # as `gc` would, were this the only run
        if f"vocab/{entry.name}" not in run.resolved.uses:
            shutil.rmtree(entry)
    run.until("train")
    assert run.states["train"] == "cached"


@pytest.mark.slow
def test_retry_carries_on_from_the_homes_checkpoint_of_lora(place):
    result = place.run("retry", "lora")
    assert "carrying on from step 103" in place.errors
    losses = curve(mlflow_client(place.home), result["run_id"], "train/loss")
    assert [step for step, _ in losses] == list(range(10, 201, 10))
    assert result["registered"] == "models:/lora/1"


@pytest.mark.slow
def test_the_homes_schedule_is_still_listed(place):
    (schedule,) = place.run("schedule", "--list")["schedules"]
    assert schedule["name"] == "small" and "0 2 29 2 *" in json.dumps(schedule)
