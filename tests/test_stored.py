"""What earlier releases stored still opens. Each archive in stored/ was written by one of them."""

import json
import zipfile
from pathlib import Path

import pytest
import released
import tiny
import torch
from engines import STAGES

import attnflow
from attnflow.data.batches import BatchPlan
from attnflow.data.shards import from_parquet
from attnflow.infra.home import Home
from attnflow.infra.storage.artifact import CacheEntry
from attnflow.infra.storage.folder import Folder
from attnflow.model.backends.loading import open_folder
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.backends.older_formats import older_file_hashes
from attnflow.model.folder import sha256_of
from attnflow.model.training.progress import EMA_FILE, OPTIMIZER_FILE, PROGRESS_FILE, Progress
from attnflow.model.training.setup import new_trainer
from attnflow.model.training.snapshot import TrainingState
from attnflow.pipelines.models.storage import older_digest, read_weights
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import all_records
from attnflow.pipelines.training.checkpoints import Checkpoint


def unpack(name, folder):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / name) as archive:
        archive.extractall(folder)


@pytest.fixture
def record(tmp_path, monkeypatch):
    unpack("format-1.zip", tmp_path)
    monkeypatch.setenv("ATTNFLOW_HOME", str(tmp_path))
    (record,) = all_records(Home(tmp_path))
    return record


def test_a_runs_model_translates_as_it_did_and_keeps_its_digest(record):
    sources, translations = zip(*record.samples, strict=True)
    assert attnflow.load(record.name).translate(sources) == list(translations)
    assert tuple(record.stages) == STAGES and not record.is_sweep
    model = record.model_artifact()
    assert older_digest(model) == model.digest()


def test_training_goes_on_from_a_checkpoint(record):
    recipe = load_recipe(record.recipe)
    weights, state = (
        CacheEntry(Folder.at(next(record.home.glob(f"store/trajectories/*/{kind}/*")))).find()
        for kind in ("weights", "states")
    )
    trainer = new_trainer(
        NativeBackend(recipe.model), recipe.train, recipe.vocab.size, torch.device("cpu")
    )
    progress = Progress.from_json(state.read(PROGRESS_FILE))
    Checkpoint(progress, state, {progress.step: weights}).load_into(trainer)
    optimizer, ema = (read_weights(state, name) for name in (OPTIMIZER_FILE, EMA_FILE))
    assert trainer.state() == TrainingState(progress, optimizer, ema)
    trainer.step(tiny.examples((5, 6)))
    assert (trainer.progress.step, trainer.progress.skipped) == (61, 0)


@pytest.mark.parametrize("name", ["pairs", "documents"])
def test_cleaning_a_stored_runs_text_again_leaves_later_stages_cached(name, command, tmp_path):
    unpack("format-3.zip", tmp_path)
    released.clean_again(f"{name}.yaml")
    plan = command("run", f"{name}.yaml", "--dry-run", "--until", "average", "--json")
    states = {stage: each["state"] for stage, each in json.loads(plan.out)["stages"].items()}
    assert states == dict.fromkeys(STAGES[:7], "cached")


def test_a_stored_dataset_gives_the_batches_that_it_gave(tmp_path):
    unpack("format-3.zip", tmp_path)
    for then in json.loads((tmp_path / "then.json").read_text())["datasets"].values():
        tokens = CacheEntry(Folder.at(tmp_path / then["slot"])).find()
        shard = from_parquet(tokens.read(*tokens.names("train/")))
        plan = BatchPlan(lambda _, shard=shard: shard, 1, 64, seed=1, context=then["window"])
        first = next(plan.batches(())).examples
        assert len(shard) == then["rows"]
        assert [[side.tolist() for side in example] for example in first] == then["first batch"]


def test_a_model_of_each_task_answers_as_it_did_and_keeps_its_digest(tmp_path):
    unpack("format-3.zip", tmp_path)
    then = json.loads((tmp_path / "then.json").read_text())["answers"]
    assert len(then) == 6
    for name, (text, answer) in then.items():
        path = tmp_path / "models" / name
        assert attnflow.load(path).predict([text]) == [answer]
        folder = open_folder(path)
        hashes = {file.name: sha256_of(file) for file in path.iterdir()}
        assert older_file_hashes(folder, folder.weights.digest()) == hashes


def test_a_performer_from_before_the_bias_for_near_keys_computes_as_it_did(tmp_path):
    unpack("performer.zip", tmp_path)
    then = json.loads((tmp_path / "then.json").read_text())
    path = tmp_path / "model"
    folder = open_folder(path)
    hashes = {file.name: sha256_of(file) for file in path.iterdir()}
    assert older_file_hashes(folder, folder.weights.digest()) == hashes
    folder.save(tmp_path / "saved again")
    for each in (path, tmp_path / "saved again"):
        loss = tiny.loss(attnflow.load(each).model, tiny.examples((9, 7), (4, 11)), 0.1)
        assert loss.item() == pytest.approx(then["loss"])
