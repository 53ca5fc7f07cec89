"""The stages `evaluate` and `register`, called as plain functions: no Prefect, Ray or record."""

import os
import sys
from pathlib import Path

import pytest
import released
import tiny
from sacrebleu.metrics import BLEU, CHRF
from workspaces import LocalRun

from attnflow.infra.home import Home
from attnflow.infra.storage.artifact import CacheEntry
from attnflow.infra.tracking.client import pointing_at
from attnflow.infra.tracking.tracker import Point
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.confidence import ConfidenceFit
from attnflow.pipelines.models.references import find
from attnflow.pipelines.models.storage import model_digest
from attnflow.pipelines.records.decision import Outcome
from attnflow.pipelines.registry.gates import Rejected
from attnflow.pipelines.reports.confidence import worst_found

pytestmark = pytest.mark.usefixtures("one_thread")

QUICK = "train={steps: 150, checkpoint_every: 50, log_every: 50}", "decode.beam=1"
# Every sentence gets the score that the checkpoint holds.
COMET_COMMAND = f"""#!{sys.executable}
import json, pathlib, sys
flags = dict(word.split("=", 1) for word in sys.argv if "=" in word)
score = float(pathlib.Path(flags["--model"]).read_text())
lines = pathlib.Path(sys.argv[sys.argv.index("--sources") + 1]).read_text().splitlines()
pathlib.Path(flags["--to_json"]).write_text(json.dumps({{"": [{{"COMET": score}} for _ in lines]}}))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A home whose MLflow database has its tables already, since making them takes long."""
    return Home(released.unpack(tmp_path_factory.mktemp("stages")))


@pytest.fixture
def client(home):
    from mlflow import MlflowClient

    with pointing_at(home):
        yield MlflowClient()


def registering_run(home, client, *overrides):
    experiment = client.get_experiment_by_name("small").experiment_id
    run_id = client.create_run(experiment).info.run_id
    return LocalRun(home.path, *QUICK, *overrides, run_id=run_id, experiment_id=experiment)


def test_evaluate_returns_all_that_is_shown_logged_and_recorded(home):
    run = LocalRun(home.path, *QUICK)
    scores = run.until("evaluate").scores
    report = run.reports["evaluate"]

    translations = report.files["translations/test.de.txt"].splitlines()
    expected = BLEU().corpus_score(translations, [tiny.text("test", "de")]).score
    assert scores["test"]["bleu"] == expected > 0 and report.results.scores == scores
    points = {point.name: point.value for point in report.metrics}
    assert points["scores/test/bleu"] == expected and "averaging/valid_bleu_gain" in points
    assert report.tags["scores.test.signature"] == scores["test"]["signature"]
    assert f"test BLEU {expected:.1f}" in report.summary
    assert "<h1>a-run</h1>" in report.run_files["report.html"] and not run.info.folder.exists()

    again = LocalRun(home.path, *QUICK)
    assert again.until("evaluate").scores == scores and again.states["evaluate"] == "cached"


def test_a_replaced_comet_checkpoint_is_scored_afresh(home, tmp_path, monkeypatch):
    command = tmp_path / "comet-score"
    command.write_text(COMET_COMMAND)
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    checkpoint = tmp_path / "model.ckpt"

    def comet_score(content):
        checkpoint.write_text(content)
        run = LocalRun(home.path, *QUICK, f"evaluate.comet={checkpoint}")
        return run.until("evaluate").scores["test"]["comet"], run.states["evaluate"]

    assert comet_score("0.25") == (25, "ran")
    assert comet_score("0.75") == (75, "ran")
    assert comet_score("0.25") == (25, "cached")


def test_register_promotes_a_first_model_and_keeps_it_against_one_that_is_no_better(home, client):
    first = registering_run(home, client, "name=contest")
    registration = first.until("register")
    report = first.reports["register"]
    assert (registration.uri, registration.decision.outcome) == ("models:/contest/1", "unopposed")
    assert report.results.registered == registration.uri and report.results.verdict == "promoted"
    for request in report.requests:
        request(client, first.info.run_id)
    assert client.get_run(first.info.run_id).data.tags["champion.outcome"] == "unopposed"

    second = registering_run(home, client, "name=contest", "average.last=1", "registry.margin=50")
    decision = second.until("register").decision
    assert (decision.outcome, decision.rival) == (Outcome.LOST, 1)
    assert decision.match.rival == first.values["evaluate"].scores["valid"]["bleu"] > 0
    assert decision.match.challenger != decision.match.rival
    assert int(client.get_registered_model("contest").aliases["champion"]) == 1

    gated = registering_run(home, client, "name=contest", "registry.require={test.bleu: 99}")
    with pytest.raises(Rejected, match="contest version 1 is rejected"):
        gated.until("register")
    assert gated.reports["register"].facts == {"version": 1, "champion": False}


def test_register_never_promotes_again_the_weights_that_a_person_rolled_back(home, client):
    def register(*overrides):
        run = registering_run(home, client, "name=rolled", "registry.margin=-100", *overrides)
        registration = run.until("register")
        return registration.uri, registration.decision.outcome

    register()
    assert register("average.last=1") == ("models:/rolled/2", Outcome.WON)
    client.set_registered_model_alias("rolled", "champion", "1")
    assert register("average.last=1") == ("models:/rolled/2", Outcome.ROLLED_BACK)
    assert register() == ("models:/rolled/1", Outcome.ALREADY_CHAMPION)


def test_the_confidence_is_fitted_on_validation_and_goes_wherever_the_model_does(home, client):
    run = registering_run(home, client, "name=confident")
    uri = run.until("register").uri
    report = run.reports["evaluate"]
    folder = open_folder(Path(report.facts["model"]))
    model = open_model(folder)

    def answered(split):
        results = model.translate(tiny.text(split, "en"), details=True)
        pairs = zip(results, tiny.text(split, "de"), strict=True)
        return results, [CHRF().sentence_score(one.text, [other]).score for one, other in pairs]

    results, chrf = answered("valid")
    again = ConfidenceFit.of([each.grounds.evidence for each in results], chrf)
    for ours, theirs in zip(folder.confidence_fit.regressions, again.regressions, strict=True):
        assert ours.weights == pytest.approx(theirs.weights, abs=1e-3)
    results, chrf = answered("test")
    found = worst_found([each.confidence for each in results], chrf)
    assert Point("confidence/test/worst_fifth_found", found) in report.metrics
    assert f"{found:.1%}" in report.run_files["report.html"].partition("sends a reviewer")[2]

    assert find(uri, home).read().confidence_fit == folder.confidence_fit
    stored = CacheEntry(home.store() / report.results.model).require()
    assert model_digest(stored) == find(uri, home).digest == run.values["average"].finished.digest()
