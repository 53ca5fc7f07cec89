"""What `gc` frees of runs and versions that were deleted in MLflow, and what it never frees."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import released
import tiny
from commands import mlflow_client
from workspaces import InProcessExecutor

import attnflow
from attnflow.infra.home import Home
from attnflow.infra.tracking import rollbacks
from attnflow.infra.tracking.client import pointing_at
from attnflow.infra.tracking.registry import Registry
from attnflow.pipelines.records.record import all_records
from attnflow.pipelines.records.services import save_services

SECRET = "Zyxcorp"


@pytest.fixture
def home(command, tmp_path):
    """It has two finished runs, of which the first registered version 1, and a stopped one."""
    return Home(released.unpack(tmp_path))


@pytest.fixture
def client(home):
    with pointing_at(home):
        return mlflow_client(home.path)


def gc(command, *flags):
    return json.loads(command("gc", "--json", *flags).out)["folders"]


def model_files(home):
    return [path.relative_to(home.path).parts[0] for path in home.path.rglob("model.safetensors")]


def test_a_version_outlives_its_runs_and_then_all_goes_but_its_rollback(home, client, command):
    first, stopped, _ = all_records(home)
    client.delete_experiment(first.experiment_id)
    client.delete_run(stopped.run_id)
    listed = gc(command)
    assert any(first.run_id in each for each in listed) and list(home.path.rglob("report.html"))
    assert gc(command, "--yes") == listed and not gc(command)
    assert not list(home.path.rglob("report.html")) and not stopped.folder.exists()
    assert sorted(model_files(home)) == ["mlflow-artifacts", "store"]
    assert len(attnflow.load("models:/small@champion").translate(["A door."])) == 1
    with closing(sqlite3.connect(home.path / "prefect/prefect.db")) as prefect:
        for table in ("log", "task_run", "artifact"):
            assert prefect.execute(f"select count(*) from {table}").fetchone() == (0,)

    weights = {
        "model_digest": "other",
        "weights_digest": client.get_model_version("small", "1").tags["weights_digest"],
    }
    client.delete_model_version("small", "1")
    assert gc(command, "--yes") and not model_files(home) and not all_records(home)
    assert not [path for path in (home.path / "store").rglob("*") if path.is_file()]
    again = client.create_model_version("small", "file:///a", tags=weights)
    assert rollbacks.is_rolled_back(Registry(client, "small"), again)


def test_a_deleted_versions_files_stay_while_a_copy_of_it_needs_them(home, client, command):
    with pointing_at(home):
        client.copy_model_version("models:/small/1", "production")
    client.delete_model_version("small", "1")
    client.delete_run(all_records(home)[0].run_id)
    gc(command, "--yes")
    assert len(attnflow.load("models:/production/1").translate(["A door."])) == 1
    client.delete_registered_model("production")
    gc(command, "--yes")
    assert model_files(home) == ["store"]  # of the newest run, which is not deleted


def test_a_champion_keeps_its_files_though_its_logged_model_is_deleted(home, client, command):
    source = client.get_model_version_by_alias("small", "champion").source
    client.delete_logged_model(source.removeprefix("models:/"))
    gc(command, "--yes")
    assert "mlflow-artifacts" in model_files(home) and all_records(home)[0].registered
    client.delete_model_version("small", "1")
    gc(command, "--yes")
    assert "mlflow-artifacts" not in model_files(home)


def test_a_version_is_looked_for_in_the_registry_that_its_run_used(home, client, command):
    other = shutil.copy(home.database, home.path / "other.db")
    with closing(sqlite3.connect(other)) as registry, registry:
        registry.execute("delete from model_versions")
    save_services(all_records(home)[-1].folder, {"MLFLOW_REGISTRY_URI": f"sqlite:///{other}"})
    gc(command, "--yes")
    assert "mlflow-artifacts" in model_files(home) and all_records(home)[0].registered


def test_a_deleted_run_is_freed_though_a_retry_has_logged_it_anew(home, client, command):
    first = all_records(home)[0]
    client.set_tag(first.run_id, "cause", SECRET)
    client.delete_run(first.run_id)
    anew = client.create_run(first.experiment_id, run_name=first.name).info.run_id
    first.model_copy(update={"run_id": anew}).save()
    gc(command, "--yes")
    assert not list(home.artifacts.glob(f"*/{first.run_id}/artifacts/*"))
    assert "cause" not in client.get_run(first.run_id).data.tags
    assert "mlflow-artifacts" in model_files(home) and (first.folder / "report.html").exists()
    client.delete_model_version("small", "1")
    gc(command, "--yes")
    assert "mlflow-artifacts" not in model_files(home)


def test_a_run_that_is_running_or_unknown_or_in_a_lost_mlflow_keeps_everything(
    home, client, command
):
    first, stopped, last = all_records(home)
    client.delete_run(stopped.run_id)
    stopped.model_copy(update={"state": "running", "settled": True}).save()
    last.model_copy(update={"run_id": "0" * 32}).save()
    assert "MLflow does not know 1 run" in command("gc", "--yes").err and not gc(command)
    assert "nothing to abandon" in command("gc", "--abandon", first.name, status=2).err
    assert str(last.folder) in gc(command, "--abandon", last.name)
    home.database.unlink()
    said = command("gc", "--yes").err
    assert "does not exist" in said and "Nothing to free" in said and not home.database.exists()


def files_with(text, folder):
    found = []
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            content = repr(pq.read_table(path).to_pylist()).encode()
        if text.encode() in content:
            found.append(path.relative_to(folder).as_posix())
    return found


@pytest.mark.slow
def test_after_the_documented_steps_no_file_has_a_customers_sentences(
    engines, command, monkeypatch
):
    monkeypatch.setenv("ATTNFLOW_HOME", str(engines.home.path))
    monkeypatch.setattr(engines, "executor", InProcessExecutor())
    pairs = list(zip(tiny.text("train", "en"), tiny.text("train", "de"), strict=True))
    Path("ours.tsv").write_text("\n".join(map("\t".join, pairs[:300])))
    theirs = [f"{SECRET}: {source}\t{SECRET}: {target}" for source, target in pairs[300:700]]
    Path("acme.tsv").write_text("\n".join([*theirs, f"{SECRET}\t{SECRET}", f"{SECRET} alone\t"]))
    Path("rules.py").write_text("def fail(pairs): raise ValueError(pairs[0])")
    sets = "data.valid=null", "data.test=null", "registry.margin=-100"
    engines.run(*sets, "data.train=[ours.tsv, acme.tsv]")
    engines.run(*sets, "data.train=acme.tsv", "clean.steps=rules.py:fail", state="failed")
    kept = engines.run(*sets, "data.train=ours.tsv")
    places = {name.split("/")[0] for name in files_with(SECRET, engines.home.path)}
    assert places >= {"store", "runs", "mlflow-artifacts", "mlflow.db", "prefect"}

    guide = (Path(__file__).parents[2] / "docs/guides/remove-text.md").read_text()
    search = re.search(r"`(params.*?)`", guide)[1]
    client = engines.mlflow
    runs = client.search_runs([kept.experiment_id], search)
    assert len(runs) == 2
    for run in runs:
        if "registered" in run.data.tags:
            client.delete_model_version(*run.data.tags["registered"].split("/")[1:])
        client.delete_run(run.info.run_id)
    for line in re.findall(r"(?m)^attnflow (gc.*)", guide):
        command(*line.split())

    assert files_with(SECRET, engines.home.path) == []
    assert not list(engines.home.path.glob("store/register/*/*/model.safetensors"))
    again = engines.run(*sets, "data.train=ours.tsv")
    assert {stage.state for stage in again.stages.values()} == {"cached"}
    assert len(attnflow.load("models:/demo@champion").translate(["A door."])) == 1
