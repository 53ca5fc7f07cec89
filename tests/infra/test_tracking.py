"""The tracker and the registry on a real MLflow database, which lies in an awkward folder."""

import shutil
from pathlib import Path

import pytest
import released
from commands import mlflow_client

from attnflow.infra.home import Home, is_served
from attnflow.infra.servers.prefect_server import PrefectServer
from attnflow.infra.tracking import history, rollbacks
from attnflow.infra.tracking.client import open_experiment, pointing_at
from attnflow.infra.tracking.descriptions import NOTE, rewritten
from attnflow.infra.tracking.moving import follow_move
from attnflow.infra.tracking.registry import DIGEST, Registry, downloaded
from attnflow.infra.tracking.tracker import Point, Tracker


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Home(released.unpack(tmp_path_factory.mktemp("tracking") / "a b%20c?"))


@pytest.fixture
def client(home):
    from mlflow import MlflowClient

    with pointing_at(home):
        yield MlflowClient()


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def tracker(client, home, warnings):
    experiment = open_experiment(client, home, "mine", warnings.append).experiment_id
    return Tracker(client, client.create_run(experiment).info.run_id, warnings.append)


def test_a_moved_home_has_its_artifacts_and_makes_nothing_outside_itself(home, client, tracker):
    version = Registry(client, "small").champion()
    assert "report.html" in [each.path for each in client.list_artifacts(version.run_id)]
    for uri in ("models:/small@champion", version.source):
        with downloaded(uri) as folder:
            assert (folder / "MLmodel").exists()
    old = client.get_run(version.run_id).info.experiment_id
    client.log_text(run_id := client.create_run(old).info.run_id, "text", "new.txt")
    assert (home.artifacts / "small" / run_id / "artifacts/new.txt").exists()
    assert list(home.path.parents[1].iterdir()) == [home.path.parent]


def test_a_copy_of_a_home_has_its_own_artifacts_and_other_peoples_stay(home, client, tmp_path):
    theirs = "file:///elsewhere/mlflow-artifacts/theirs"
    client.create_experiment("theirs", theirs)
    follow_move(copy := Home(shutil.copytree(home.path, tmp_path / "copy")))
    other = mlflow_client(copy.path)
    assert other.get_experiment_by_name("theirs").artifact_location == theirs
    for each, where in ((other, copy), (client, home)):
        location = each.get_experiment_by_name("small").artifact_location
        assert location == (where.artifacts / "small").as_uri()


def test_paths_follow_the_home_and_those_files_of_the_project_that_came_along(tmp_path):
    (tmp_path / "train.en").touch()
    old = ["/old/.attnflow/store/a", "/old/train.{lang}", "/old/left.tsv", "/older/train.en", "x"]
    new = [f"{tmp_path}/home/store/a", f"{tmp_path}/train.{{lang}}", *old[2:]]
    assert Home(tmp_path / "home").moved({"a": old}, Path("/old/.attnflow")) == {"a": new}


def test_an_empty_file_about_prefects_server_means_that_none_runs(tmp_path):
    (server := PrefectServer(Home(tmp_path))).folder.mkdir()
    (server.folder / "server.json").touch()
    server.release()
    assert not server.is_at("http://127.0.0.1:4200/api")


def test_only_a_bare_database_is_given_a_local_folder():
    hosted = "databricks", "databricks://p", "arn:aws:sagemaker:r:1:x/y", "azureml://a", "https://a"
    assert all(map(is_served, hosted))
    assert not any(map(is_served, ["sqlite:///a.db", "postgresql+psycopg://a/b", "./mlruns"]))


def test_what_a_person_wrote_stays_where_they_wrote_it():
    note = rewritten("", "running\n\nlinks\n\ncommand")
    note = f"Mine, on top.\n{note.replace('command', 'command, with a typo')}\n\n- below\n    - it"
    for ours in ("BLEU 1\n\nlinks", "BLEU 2\n\nlinks", "BLEU 2\n\nlinks"):
        note = rewritten(note, ours)
    paragraphs = [each.strip() for each in note.split("\n\n") if each.strip()][:-1]
    assert paragraphs == [
        "Mine, on top.",
        "BLEU 2",
        "links",
        "command, with a typo",
        "- below\n    - it",
    ]


def test_a_note_that_fills_the_description_is_not_cut(client, tracker):
    client.set_tag(tracker.run_id, NOTE, "x" * 7990)
    tracker.describe("ours")
    assert tracker.wait(60) and client.get_run(tracker.run_id).data.tags[NOTE] == "x" * 7990


def test_a_file_is_logged_byte_for_byte_in_its_latest_form(client, tracker, tmp_path):
    for content in (b"first", b"f\xfcr"):
        tracker.file("code/a/rules.py", content)
    assert tracker.wait(60)
    path = client.download_artifacts(tracker.run_id, "code/a/rules.py", tmp_path)
    assert Path(path).read_bytes() == b"f\xfcr"


def test_runs_that_log_one_new_dataset_together_all_have_it(client, tracker, warnings):
    experiment = client.get_run(tracker.run_id).info.experiment_id
    runs = [
        Tracker(client, client.create_run(experiment).info.run_id, warnings.append) for _ in "abc"
    ]
    for number in range(10):
        for run in runs:
            run.dataset("train", f"digest{number}", "a.tsv", 1)
        assert all(run.wait(60) for run in runs)
    assert [len(client.get_run(run.run_id).inputs.dataset_inputs) for run in runs] == [10] * 3
    assert not warnings


def test_a_deleted_run_warns_once_and_gets_everything_if_it_is_restored(client, tracker, warnings):
    client.delete_run(tracker.run_id)
    for step in range(5):
        tracker.points([Point("loss", 1.0, step)])
    assert tracker.wait(60) and len(warnings) == 1 and "was deleted" in warnings[0]
    client.restore_run(tracker.run_id)
    tracker.try_again()
    assert tracker.wait(60) and len(client.get_metric_history(tracker.run_id, "loss")) == 5


def test_an_experiment_may_have_a_name_of_its_own_and_its_restoring_is_told(
    client, home, warnings, monkeypatch
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/runs")
    experiment = open_experiment(client, home, "plain", warnings.append)
    assert experiment.name == "/Users/me/runs" and experiment.artifact_location.endswith("/plain")
    client.delete_experiment(experiment.experiment_id)
    open_experiment(client, home, "plain", warnings.append)
    assert len(warnings) == 1 and "restored, with all of its runs" in warnings[0]


def test_an_earlier_releases_version_tells_its_languages_and_its_corpus(client):
    registry = Registry(client, "small")
    assert (registry.direction(), registry.kept(registry.champion())) == ("en to de", 560)
    assert Registry(client, "unknown").direction() is None


def versions(client, name, *digests):
    client.create_registered_model(name)
    made = [client.create_model_version(name, "file:///a", tags={DIGEST: d}) for d in digests]
    return Registry(client, name), made


@pytest.mark.parametrize("how", ["moved", "removed", "deleted", "before_tags"])
def test_a_model_that_a_person_took_champion_from_is_known_for_good(client, how):
    registry, (old, bad, later) = versions(client, how, "old", "bad", "later")
    for version in (old, bad):
        if how == "before_tags":
            registry.add_note(version, f"It won. {history.PROMOTED_BY} a run.")
            registry.promote(version)
        else:
            rollbacks.promote(registry, version)
    if how == "removed":
        client.delete_registered_model_alias(how, "champion")
    elif how == "deleted":
        client.delete_model_version(how, bad.version)
        bad = client.create_model_version(how, "file:///a", tags={DIGEST: "bad"})
    else:
        client.set_registered_model_alias(how, "champion", old.version)
    rollbacks.promote(registry, later)
    found = [rollbacks.is_rolled_back(registry, version) for version in (old, bad, later)]
    assert found == [False, True, False]


@pytest.mark.parametrize(("first", "moved"), [(False, False), (False, True), (True, False)])
def test_a_crash_while_champion_moves_is_no_rollback(client, monkeypatch, first, moved):
    registry, both = versions(client, f"crash-{first}-{moved}", "old", "new")
    if not first:
        rollbacks.promote(registry, both[0])

    def crash(version):
        if moved:
            Registry.promote(registry, version)
        raise ConnectionError

    monkeypatch.setattr(registry, "promote", crash)
    with pytest.raises(ConnectionError):
        rollbacks.promote(registry, both[1])
    assert not any(rollbacks.is_rolled_back(registry, version) for version in both)


def test_a_logged_model_gets_its_version_and_scores_and_once_deleted_is_not_found(client):
    registry = Registry(client, "small")
    version = registry.champion()
    for _ in range(2):
        registry.link(version, version.run_id)
    model = client.get_logged_model(version.source.removeprefix("models:/"))
    assert '"small"' in model.tags["mlflow.modelVersions"]
    scored = [(each.key, each.dataset_name) for each in model.metrics]
    assert scored.count(("scores/valid/bleu", "valid")) == 1
    assert len(client.get_metric_history(version.run_id, "scores/valid/bleu")) == 1

    assert registry.find(version.tags[DIGEST]).version == version.version
    client.delete_logged_model(model.model_id)
    assert registry.find(version.tags[DIGEST]) is None and registry.is_deleted(version)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("translate", "models:/r@", "a"), "Not a proper models:/ URI"),
        (("translate", "models:/r@champion", "a"), "not found"),
        (("ui", "--port", "99999"), "--port must be"),
    ],
)
def test_a_slip_is_not_blamed_on_an_outage(command, monkeypatch, home, words, message):
    monkeypatch.setenv("ATTNFLOW_HOME", str(home.path))
    assert message in command(*words, status=2).err
