"""What is worked out from run records alone: names, the status list, and what gc keeps."""

import pytest

from attnflow.infra.home import Home
from attnflow.pipelines.pipeline import pipeline
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records import garbage_collection as garbage
from attnflow.pipelines.records.record import Record, StageRecord, find_record
from attnflow.pipelines.runner.dry_run import stage_names


@pytest.fixture
def home(tmp_path):
    (home := Home(tmp_path / ".attnflow")).create()
    return home


def ended(home, recipe="demo", state="finished", **fields):
    record = Record.new(home, load_recipe(recipe), state=state, settled=True, **fields)
    record.save()
    record.share()
    for name in record.uses:
        (home.store() / name).write("manifest.json", b"{}")
    return record


def test_a_recipes_name_prefers_a_run_that_has_what_is_needed(home):
    scored, newer = ended(home, scores={"valid": {"bleu": 1.0}}), ended(home)
    assert find_record(home, "demo").name == newer.name
    assert find_record(home, "demo", useful=lambda each: each.scores).name == scored.name
    assert find_record(home, newer.name, useful=lambda each: each.scores).name == newer.name


def test_status_puts_each_stages_mark_under_its_place_in_the_legend(home, command):
    for recipe in ("demo", "trec"):
        plan = stage_names(pipeline, load_recipe(recipe))
        ended(home, recipe, plan=plan, stages={"train": StageRecord(state="ran")})
    translation, pretrained, _, legend = command("status").out.splitlines()
    assert legend.split(": ")[1].split()[5:7] == ["pretrain", "train"]
    assert translation.endswith("..... +...") and pretrained.endswith("......+...")


@pytest.mark.parametrize("verdict", [None, "rejected"])
def test_status_offers_a_retry_unless_a_gate_has_rejected_the_run(home, command, verdict):
    record = ended(home, state="failed", cause="It went wrong.", verdict=verdict)
    assert ("attnflow retry" in command("status", record.name).out) == (verdict is None)


def test_gc_frees_an_earlier_sweep_but_not_one_that_is_unfinished(home):
    ended(home, sweep="old", trial="a", uses=["trajectories/a"])
    ended(home, sweep="old", trial="b", uses=["trajectories/b"], registered="models:/demo/1")
    ended(home, sweep="broken", trial="c", uses=["trajectories/c"])
    ended(home, sweep="broken", trial="d", uses=["trajectories/d"], state="failed")
    ended(home, sweep="new", trial="e", uses=["trajectories/e"])
    assert [folder.name for folder in garbage.find(home)] == ["a"]
