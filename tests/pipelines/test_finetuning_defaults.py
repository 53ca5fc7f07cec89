"""A recipe that only names a parent on our own layers is trained as a fine-tuning."""

from dataclasses import replace

import marian
import pytest
import tiny
from commands import curve

from attnflow.infra.home import Home
from attnflow.model.backends.finetuning import Tuning
from attnflow.model.settings import TrainSettings
from attnflow.pipelines.models.references import find
from attnflow.pipelines.recipe.inheritance import inherit
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

DATA = {"source": "en", "target": "de", "train": "synthetic://demo/valid.{lang}"}


def own_model(folder):
    network = tiny.model(400)
    model = tiny.folder(network)
    folder.mkdir()
    model.save(folder)
    return folder


def recipe_for(parent, *overrides):
    return load_recipe({"data": DATA, "finetune": {"model": str(parent)}}, overrides)


def planned(recipe):
    """The settings of `train` and `average` for 50,000 tokens, as a retry comes to them."""
    parent = find(recipe.finetune.model, Home.find()).read()
    stored = load_recipe(inherit(recipe, b"", parent).document())
    tuning = Tuning(parent.backend.finetuning_defaults(False), stored.left_to_parent, None)
    train = tuning.training(stored.train, 50_000, lambda size: 50_000 // size)
    return train, tuning.averaging(stored.average)


@pytest.mark.parametrize("make", [own_model, marian.make])
def test_what_is_left_out_suits_fine_tuning_and_what_is_given_stays(tmp_path, make):
    parent = make(tmp_path / "parent")
    train, average = planned(recipe_for(parent))
    assert (train.steps, train.warmup_steps, train.batch_tokens) == (3 * 97, 14, 512)
    assert (train.learning_rate, train.schedule, average.last) == (3e-4, "linear", 1)
    train, _ = planned(recipe_for(parent, "train={steps: 100000, learning_rate: 0.01}"))
    assert (train.steps, train.learning_rate, train.warmup_steps) == (100_000, 0.01, 500)


def test_a_stored_run_that_spells_out_its_settings_keeps_them(tmp_path):
    recipe = recipe_for(own_model(tmp_path / "parent"), "train.steps=300")
    stored = recipe.document() | recipe.model_dump(mode="json", include={"train", "average"})
    train, average = planned(load_recipe(stored))
    assert train == replace(TrainSettings(), steps=300) and average.last == 5


@pytest.mark.slow
def test_a_run_takes_those_defaults_and_its_retry_the_same(engines, tmp_path):
    recipe = recipe_for(own_model(tmp_path / "parent"), "compute.threads=1")
    stopped = engines.start(Record.new(engines.home, recipe, until="tokenize"))
    assert "train.steps" in load_recipe(stopped.recipe).left_to_parent
    stopped.until = "average"
    record = engines.retry(stopped)
    assert record.state == "finished", record.cause
    steps = record.stages["train"].facts["steps"]
    assert steps == 3 * 10 and record.stages["average"].facts["steps"] == [steps]
    rates = [rate for _, rate in curve(engines.mlflow, record.run_id, "train/learning_rate")]
    assert max(rates) == pytest.approx(3e-4) and rates[-1] < 3e-5
