"""The stages `pretrain`, `train` and `average`, called with no engine and no record."""

import numpy as np
import pytest
from workspaces import LocalRun

from attnflow.pipelines.models.storage import read_model, read_weights
from attnflow.pipelines.stages.train import weights_at

SHORT = (
    "train.steps=4",
    "train.checkpoint_every=2",
    "train.log_every=1",
    "train.valid_sentences=2",
    "average.last=2",
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def first(home):
    run = LocalRun(home, *SHORT)
    run.until("average")
    return run


def test_train_reports_its_curves_and_samples(first):
    report = first.reports["train"]
    assert [point.step for point in report.metrics if point.name == "train/loss"] == [1, 2, 3, 4]
    assert report.facts["steps"] == 4 and report.tags["hardware.workers"] == 1
    assert "step 4" in report.files["samples.txt"]


def test_average_gives_the_mean_of_the_last_checkpoints(first):
    assert first.reports["average"].summary == "the mean of steps 2, 4"
    mean = read_model(first.values["average"].folder).weights
    two, four = (read_weights(first.values["train"].files, weights_at(step)) for step in (2, 4))
    for name in mean:
        np.testing.assert_allclose(mean.array(name), (two.array(name) + four.array(name)) / 2)


def test_other_decoding_settings_reach_the_folder_and_train_nothing(home, first):
    run = LocalRun(home, *SHORT, "decode.beam=7")
    model = read_model(run.until("average").finished)
    assert run.states["train"] == "cached" and model.decode.beam == 7
    assert model.weights == read_model(first.values["average"].folder).weights


def test_other_steps_under_a_decay_are_said_to_start_afresh(home):
    runs = [LocalRun(home, *SHORT, "train.schedule=cosine", f"train.steps={n}") for n in (2, 3)]
    for run in runs:
        run.until("train")
    said = [any("the cosine decay is as long" in note for note in run.live.notes) for run in runs]
    assert said == [False, True]


def test_lora_changes_the_matrices_of_our_own_model_and_nothing_else(home, first):
    folder = first.values["average"].folder
    run = LocalRun(home, *SHORT, f"finetune.model={folder.folder}", "finetune.lora.rank=2")
    parent = read_model(folder).weights
    child = read_model(run.until("average").folder).weights
    changed = {name for name in parent if not parent[name].equal(child[name])}
    matrices = {name for name, shape in parent.shapes.items() if len(shape) == 2}
    assert changed == {name for name in matrices if not name.startswith("embedding.")}


def test_pretrain_gives_a_model_of_another_task_that_train_starts_from(tmp_path):
    texts = [f"the dog number {n} runs\t{'odd' if n % 2 else 'even'}\n" for n in range(300)]
    (tmp_path / "labels.tsv").write_text("".join(texts))
    (tmp_path / "recipe.yaml").write_text(
        "task: classify\ndata: {train: labels.tsv}\npretrain: {steps: 2}\n"
    )
    run = LocalRun(tmp_path / "home", *SHORT, base=tmp_path / "recipe.yaml")
    checkpoints = run.until("train")
    pretrained = run.values["pretrain"]
    assert checkpoints.start == pretrained and read_model(pretrained).task.name == "masked_lm"
    assert run.reports["pretrain"].path == str(pretrained.folder)
    assert "pretrain/train/loss" in {point.name for point in run.reports["pretrain"].metrics}
