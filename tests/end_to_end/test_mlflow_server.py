"""Whole runs with a separate MLflow server: its outages, its refusals, and what people do there."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny
from commands import Workplace, curve, wait_until
from mlflow import MlflowClient
from mlflow_server import mlflow_server
from pyarrow import fs
from workspaces import InProcessExecutor

import attnflow

pytestmark = pytest.mark.slow

NO = b'{"detail": "the gateway says no"}'
NOTE, DECISION = "mlflow.note.content", "champion.decision"


@pytest.fixture(scope="module")
def servers(engines, tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("servers")) as (server, gateway, s3):
        os.environ["MLFLOW_TRACKING_URI"] = gateway.url  # `engines` puts the environment back
        yield server, gateway, s3


@pytest.fixture
def replies(servers):
    yield servers[1].replies
    servers[1].replies.clear()


@pytest.fixture(autouse=True)
def in_process(engines, monkeypatch):
    """These tests are of what MLflow is sent, so the stages work in this process."""
    monkeypatch.setattr(engines, "executor", InProcessExecutor())


@pytest.fixture
def client(servers):
    return MlflowClient(servers[1].url)


def run_while(engines, act, *overrides, **fields):
    """`act` is given the record as soon as the run has its place in MLflow."""
    record = engines.record(*overrides, **fields)

    def watch():
        wait_until(lambda: record.stages)
        act(record)

    with ThreadPoolExecutor(1) as pool:
        acting = pool.submit(watch)
        done = engines.start(record)
        acting.result()
    return done


def test_a_run_outlives_an_outage_and_its_artifacts_are_in_s3(engines, servers, client, capsys):
    server, _, s3 = servers

    def outage(record):
        wait_until(lambda: "train" in record.stages)
        server.kill()
        wait_until(lambda: "register" in record.stages)  # so training and scoring went on
        server.start()
        server.wait()

    record = run_while(engines, outage)
    assert (record.state, record.registered) == ("finished", "models:/demo/1"), record.cause
    said = capsys.readouterr().err
    assert said.count("MLflow does not answer") == 1 and "refused" not in said
    assert [step for step, _ in curve(client, record.run_id, "train/loss")] == list(range(1, 21))
    stored = s3.filesystem.get_file_info(fs.FileSelector(f"{s3.bucket}/mlflow", recursive=True))
    assert {"report.html", "model.safetensors"} <= {each.base_name for each in stored}
    assert not engines.home.artifacts.exists()
    scored = Path(record.stages["evaluate"].path, "test.de").read_text().splitlines()[:3]
    assert attnflow.load("models:/demo@champion").translate(tiny.text("test", "en")[:3]) == scored


@pytest.mark.parametrize("status", [401, 403])
def test_a_server_that_refuses_us_ends_the_run_before_any_stage(engines, replies, status):
    replies["/api/"] = status, NO
    record = engines.run(state="failed")
    assert f"MLflow refused: HTTP {status}" in record.cause and not record.stages


def test_a_server_without_logged_models_is_refused_before_any_stage(engines, replies, command):
    replies["logged-models"] = 404, b"<h1>Not Found</h1>"
    record = engines.run(state="failed")
    assert "no logged models" in record.cause and not record.stages
    replies["/version"] = 200, b"2.22.0"
    assert "is MLflow 2.22.0" in command("run", "demo", status=1).err


@pytest.mark.parametrize("status", [403, 413, 500])
def test_an_upload_that_is_refused_holds_nothing_up_and_a_retry_sends_it(
    engines, client, replies, capsys, status
):
    def has_report():
        return "report.html" in [each.path for each in client.list_artifacts(record.run_id)]

    replies[r"PUT .*/artifacts/report\.html"] = status, NO
    record = engines.run()
    said = capsys.readouterr().err
    assert said.count("MLflow refused part") == 1 and "does not answer" not in said
    assert said.index(str(status), said.index("MLflow refused")) < said.index("  register")
    assert client.get_run(record.run_id).info.status == "FINISHED" and not has_report()
    replies.clear()
    assert engines.retry(record).state == "finished" and has_report()


def test_a_model_that_is_too_large_fails_the_run_with_that_cause(engines, replies, capsys):
    replies[r"PUT .*model\.safetensors"] = 413, b"<h1>Request Entity Too Large</h1>"
    record = engines.run("name=large", state="failed")
    assert "MLflow refused: HTTP 413" in record.cause
    assert "trying again" not in capsys.readouterr().err
    replies.clear()
    assert engines.retry(record).registered == "models:/large/1"


def test_a_token_that_lapses_for_a_while_loses_nothing(engines, client, replies, capsys):
    def lapse(record):
        replies["/api/"] = 401, NO
        wait_until(lambda: "average" in record.stages)
        replies.clear()

    record = run_while(engines, lapse, "train.seed=3", until="evaluate")
    said = capsys.readouterr().err
    assert "HTTP 401" in said and "lacks part" not in said
    assert len(curve(client, record.run_id, "train/loss")) == 20


def test_a_run_that_is_deleted_meanwhile_finishes_and_a_retry_logs_a_new_one(
    engines, client, capsys
):
    record = run_while(
        engines, lambda it: client.delete_run(it.run_id), "name=gone", rerun=["train"]
    )
    assert (record.state, record.stages["register"].facts["champion"]) == ("finished", True)
    said = capsys.readouterr().err
    assert said.count("was deleted in MLflow") == 1 and "MLflow refused" not in said
    again = engines.retry(record)
    assert again.run_id != record.run_id and client.get_run(again.run_id).info.status == "FINISHED"


def test_a_later_win_is_told_on_the_version_and_its_source_and_survives_a_retry(engines, client):
    engines.run("name=story")
    lost = engines.run("name=story", "average.last=1", "registry.margin=90")
    client.update_model_version("story", "2", "A person's own words.")
    won = engines.run("name=story", "average.last=1", "registry.margin=-90")
    before = client.get_run(won.run_id).data.tags
    client.set_tag(won.run_id, NOTE, f"{before[NOTE]}\n\nA note.")
    engines.retry(won)

    after, version = client.get_run(won.run_id).data.tags, client.get_model_version("story", "2")
    assert after[DECISION] == before[DECISION] and after[DECISION].startswith("the new champion")
    assert "A note." in after[NOTE] and after[NOTE].count(after[DECISION]) == 1
    assert version.run_id == lost.run_id and "A person's own words." in version.description
    assert after[DECISION] in version.description and won.run_id in version.description
    assert client.get_run(lost.run_id).data.tags[DECISION].endswith(f"later run {won.name}")

    client.delete_logged_model(version.source.removeprefix("models:/"))
    anew = engines.run("name=story", "average.last=1", "registry.margin=90").stages["register"]
    assert anew.facts == {"version": 3, "champion": True} and "was deleted" in anew.summary


def test_a_colleague_repeats_a_fine_tuning_from_the_server_and_gc_frees_only_ones_own(
    engines, servers, client, command, tmp_path, monkeypatch
):
    pairs = zip(tiny.text("train", "en")[:400], tiny.text("train", "de")[:400], strict=True)
    Path("memory.tsv").write_text("\n".join(f"Now: {en}\tJetzt: {de}" for en, de in pairs))
    Path("rules.py").write_text("def keep(source, target): return 'child' not in source")
    parent = engines.run("name=base")
    own = "data={train: memory.tsv, valid: null, test: null}", "clean.filter=rules.py:keep"
    monkeypatch.setattr(engines, "executor", None)  # Only Ray's workers heed compute.threads.
    mine = engines.run("name=tuned", f"finetune.model={parent.name}", *own)

    with Workplace(tmp_path / "colleague", MLFLOW_TRACKING_URI=servers[1].url) as place:
        place.environment |= {k: v for k, v in os.environ.items() if k.startswith("AWS_")}
        for name in ("recipe.yaml", "code"):
            client.download_artifacts(mine.run_id, name, place.folder)
        (place.folder / "memory.tsv").write_text(Path("memory.tsv").read_text() + "\na\tb")
        assert "memory.tsv: its sha256" in place.run("run", "recipe.yaml", status=2)["error"]
        shutil.move("memory.tsv", place.folder / "memory.tsv")
        Path("rules.py").unlink()
        theirs = place.run("run", "recipe.yaml")
        assert theirs["stages"]["train"]["state"] == "ran"
        assert theirs["registered"] == mine.registered  # so every file of the model is the same

        ui = place.start("ui", log="ui.txt")  # It follows what people do on a shared server.
        client.delete_registered_model_alias("tuned", "champion")
        wait_until(
            lambda: client.get_run(mine.run_id).data.tags[NOTE].startswith("Rolled"), every=1
        )
        assert client.get_model_version("tuned", "1").description.startswith("Rolled back.")
        ui.terminate()

    def stored():
        s3 = servers[2]
        files = s3.filesystem.get_file_info(fs.FileSelector(f"{s3.bucket}/mlflow", recursive=True))
        return {each.path for each in files if each.is_file}

    monkeypatch.setenv("ATTNFLOW_HOME", str(engines.home.path))
    command("gc", "--yes")
    before = stored()
    model = client.get_model_version("tuned", "1").source.removeprefix("models:/")
    client.delete_model_version("tuned", "1")
    for run_id in (mine.run_id, theirs["run_id"]):
        client.delete_run(run_id)
    command("gc", "--yes")
    expected = {path for path in before if mine.run_id in path or model in path}
    assert before - stored() == expected and len(expected) > 10 and not mine.folder.exists()


def test_mlflow_the_terminal_and_the_report_count_the_same_pairs(engines, client, tmp_path):
    record = engines.run("model.max_length=16", until="tokenize")
    metrics = client.get_run(record.run_id).data.metrics
    page = Path(client.download_artifacts(record.run_id, "data/report.html", tmp_path)).read_text()
    kept = f"{int(metrics['data/kept']):,}"
    assert metrics["data/dropped/too_many_tokens"] and f"<p>{kept} pairs kept" in page
    assert record.stages["tokenize"].summary.endswith(f"so {kept} kept")
