"""The rules of unattended runs that need no engine: gates, outcomes, the queue, and `--keep`."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from attnflow import InputError
from attnflow.infra.cluster.queue import Ticket, reason_to_wait
from attnflow.infra.home import Home
from attnflow.infra.storage.folder import Folder
from attnflow.infra.storage.lease import lease_in_order
from attnflow.pipelines.orchestration.events import outcome_of
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records import garbage_collection as garbage
from attnflow.pipelines.records.record import Record
from attnflow.pipelines.registry.gates import breaches, check_direction
from attnflow.pipelines.schedules import managing as schedules


def test_a_floor_is_set_changed_and_taken_away_on_the_command_line(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "extends: demo\nregistry: {require: {test.bleu: 30, valid.ter: 60}}"
    )
    changes = "registry.require.test.bleu=20", "registry.require={valid.ter: null, valid.chrf: 5}"
    recipe = load_recipe(path, changes)
    assert recipe.registry.require == {"test.bleu": 20, "valid.chrf": 5}
    assert load_recipe(recipe.document()) == recipe
    assert load_recipe(path, "registry.require=null").registry.require == {}
    dotted = "data.test={news.v2: a.tsv}", "registry.require={news.v2.chrf: 1}"
    assert load_recipe("demo", dotted).registry.require == {"news.v2.chrf": 1}


@pytest.mark.parametrize(
    ("registry", "message"),
    [
        ("require: {tset.bleu: 30}", r"names tset.bleu, and must name a set \(valid, test\)"),
        ("require: {bleu: 30}", "names bleu"),
        ("require: {test.comet: 0.8}", r"gives \(bleu, chrf, chrfpp, ter\)"),
        ("require: {test.bleu: high}", "should be a valid number"),
        ("require: {test.bleu: true}", "should be a number"),
        ("require: {test.bleu: .nan}", "finite"),
        ("require: 30", "should be a block"),
        ("max_shrink: 20", "a share from 0 to 1, not 20"),
    ],
)
def test_a_gate_that_cannot_work_is_refused_with_its_line(tmp_path, registry, message):
    (path := tmp_path / "mine.yaml").write_text(f"extends: demo\nregistry:\n  {registry}")
    with pytest.raises(InputError, match=rf"mine.yaml:3: registry.*{message}"):
        load_recipe(path)


def test_a_floor_is_a_ceiling_where_lower_is_better_and_no_score_passes_none():
    scores = {"test": {"bleu": 30.0, "ter": 61.0, "chrf": float("nan")}, "valid": {"bleu": 29.5}}
    assert breaches(scores, {"test.bleu": 30, "test.ter": 61}) == []
    assert breaches(scores, {"valid.bleu": 30, "test.ter": 60, "test.chrf": 0, "valid.ter": 9}) == [
        "valid BLEU is 29.50, and must be at least 30",
        "test TER is 61.00, and must be at most 60",
        "test chrF is nan, and must be at least 0",
        "valid TER was not measured, and must be at most 9",
    ]


def test_a_name_holds_one_direction_however_its_codes_are_spelt():
    check_direction(load_recipe("demo", "data.target=pt-BR"), "en to pt_br")
    with pytest.raises(InputError, match="translates de to en, and this recipe translates en to"):
        check_direction(load_recipe("demo"), "de to en")


def test_a_multilingual_schedule_can_be_replaced_by_its_own_recipe(tmp_path, monkeypatch):
    recipe = load_recipe("multi30k-multilingual")
    stored = SimpleNamespace(parameters={"recipe": recipe.document()})
    monkeypatch.setattr(schedules, "find", lambda _: stored)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    schedules.check_name(recipe, Home(tmp_path))
    with pytest.raises(InputError, match="the schedule demo translates de to en, en to de"):
        schedules.check_name(load_recipe("demo"), Home(tmp_path))


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"state": "finished", "verdict": "promoted"}, "promoted"),
        ({"state": "finished", "won": "in an earlier attempt"}, "unchanged"),
        ({"state": "failed", "verdict": "rejected"}, "rejected"),
        ({"state": "stopped", "cause": "Stopped at the time limit. It is saved."}, "out-of-time"),
        ({"state": "stopped", "cause": "Stopped by Ctrl-C."}, "cancelled"),
        ({"state": "crashed", "verdict": "promoted"}, "failed"),
    ],
)
def test_each_end_has_its_outcome(tmp_path, fields, outcome):
    assert outcome_of(Record.new(Home(tmp_path), load_recipe("demo"), **fields)) == outcome


def test_a_run_waits_behind_earlier_ones_and_for_the_share_of_those_that_are_served():
    served, large = Ticket(1, "a", "GPU", 2, served=True), Ticket(2, "b", "GPU", 4)
    small, other = Ticket(3, "c", "GPU", 2), Ticket(0, "d", "CPU", 64)
    everyone = [other, served, large, small]
    assert reason_to_wait(large, 4, everyone, total=4) == (
        "Number 1 in the queue for 4 of the cluster's 4 GPU. In use by a."
    )
    assert reason_to_wait(small, 2, everyone, total=4).startswith("Number 2")  # though it would fit
    assert reason_to_wait(small, 2, [other, served, small], total=4) is None
    assert reason_to_wait(large, 4, everyone, total=6) is None


def test_a_schedules_waiting_runs_start_in_the_order_in_which_they_were_asked_for(tmp_path):
    folder, waiting, order = Folder.at(tmp_path / "lease"), set(), []

    def run(arrival):
        with lease_in_order(folder, arrival, lambda _: waiting.add(arrival)):
            order.append(arrival)

    with ThreadPoolExecutor(3) as pool, lease_in_order(folder, 0, print):
        for arrival in (100, 9, 20):
            pool.submit(run, arrival)
        while len(waiting) < 3:
            time.sleep(0.05)
        time.sleep(1.2)  # each has seen the others
    assert order == [9, 20, 100]


def test_a_schedule_keeps_its_last_runs_and_frees_only_its_own_files(tmp_path):
    (home := Home(tmp_path / "home")).create()

    def ended(key, state="finished", schedule="nightly", name="demo", **fields):
        uses = ["ingest/shared", f"trajectories/{key}", f"average/{key}"]
        fields |= {"state": state, "uses": uses, "schedule": schedule}
        (record := Record.new(home, load_recipe("demo", f"name={name}"), **fields)).share()
        for folder in uses:
            (home.store() / folder).write("manifest.json", b"{}")
        return record

    ended("by hand", schedule=None)  # which `gc` would free, if it were asked
    ended("stopped by hand", "stopped", schedule=None)
    ended("unlimited", "failed", schedule="another", name="another")
    ended("registered", registered="models:/demo/1", model="average/registered")
    ended("rejected", "failed")
    ended("retried", "running")
    ended("newest finished")
    ended("a", "failed")
    assert garbage.trim(ended("b", "failed", keep=2)) == 6
    kept = {"by hand", "stopped by hand", "unlimited", "retried", "newest finished", "a", "b"}
    assert set((home.store() / "trajectories").children()) == kept
    assert set((home.store() / "average").children()) == {*kept, "registered"}
    assert (home.store() / "ingest").children() == ["shared"]
