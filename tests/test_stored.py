"""What earlier releases stored still opens. Each archive in stored/ was written by one of them."""

import zipfile
from pathlib import Path

import pytest
import tiny
import torch

import attnflow
from attnflow.infra.home import Home
from attnflow.infra.storage.artifact import Slot
from attnflow.infra.storage.folder import Folder
from attnflow.model.folder import ModelFolder
from attnflow.model.training.setup import new_trainer
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.runs.record import STAGES, all_records


@pytest.fixture
def record(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    monkeypatch.setenv("ATTNFLOW_HOME", str(tmp_path))
    (record,) = all_records(Home(tmp_path))
    return record


def test_a_runs_model_translates_as_it_did_and_is_written_the_same(record):
    sources, translations = zip(*record.samples, strict=True)
    assert attnflow.load(record.name).translate(sources) == list(translations)
    assert record.stage_names == STAGES and not record.is_sweep
    model = record.model_artifact()
    assert ModelFolder.read(model.read).files() == {
        name: model.read(name) for name in model.names()
    }


def test_training_goes_on_from_a_checkpoint(record):
    recipe = load_recipe(record.recipe)
    weights, state = (
        Slot(Folder.at(next(record.home.glob(f"store/trajectories/*/{kind}/*")))).find()
        for kind in ("weights", "states")
    )
    files = {name: state.read(name) for name in state.names()}
    trainer = new_trainer(recipe.model, recipe.train, recipe.vocab.size, torch.device("cpu"))
    trainer.restore(weights.read("weights.safetensors"), files)
    assert trainer.state() == files
    trainer.step(tiny.examples((5, 6)))
    assert (trainer.progress.step, trainer.progress.skipped) == (61, 0)
