"""`init --minutes` spends the time on training a model that so much time can train."""

from collections import Counter

import pytest

from attnflow.data.survey import Survey
from attnflow.model.planning.outline import Lengths
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.tasks import TASKS
from attnflow.model.training import hardware, throughput
from attnflow.pipelines.planning import new_model, sizing
from attnflow.pipelines.planning.job import Job
from attnflow.pipelines.planning.step_time import step_seconds
from attnflow.pipelines.planning.timing import Machine
from attnflow.pipelines.recipe.loading import load_recipe

STEP_SECONDS = 0.15


def recipe_for(tmp_path, minutes, task="translate"):
    survey = Survey(pairs=440_000, characters=55e6, alphabet=Counter(2 * "abc"))
    data = {"train": "text.tsv"} | ({"source": "ja", "target": "en"} if task == "translate" else {})
    job = Job("large", task, data, survey, 1000, 1000, Machine(2, 0, 170e9), minutes)
    text, seconds = new_model.sized_recipe(job)
    (tmp_path / "recipe.yaml").write_text(text)
    return load_recipe(tmp_path / "recipe.yaml"), seconds


def test_a_short_run_gets_a_small_model_and_trains_for_most_of_its_time(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "step_seconds", lambda *_: STEP_SECONDS)
    short, seconds = recipe_for(tmp_path, minutes=10)
    assert seconds == pytest.approx(600, rel=0.01)
    assert short.train.steps * STEP_SECONDS * sizing.RUN_STEP_COST >= 400
    assert short.vocab.sample_pairs < 440_000 and not short.evaluate.last_checkpoint
    long, _ = recipe_for(tmp_path, minutes=600)
    assert long.model.d_model > short.model.d_model
    assert long.vocab.sample_pairs > 440_000 and long.evaluate.last_checkpoint


def test_a_translation_model_gets_what_helps_at_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "step_seconds", lambda *_: STEP_SECONDS)
    short, middle, long = (recipe_for(tmp_path, minutes)[0] for minutes in (10, 40, 150))
    assert [each.model.d_model for each in (short, middle, long)] == [128, 192, 256]
    assert short.vocab.size == long.vocab.size == 16_000  # The corpus decides that.
    assert short.train.batch_tokens < long.train.batch_tokens
    assert short.train.learning_rate > long.train.learning_rate
    for train in (short.train, long.train):
        assert train.sampled_softmax and train.embedding_rate_scale > 1
        assert (train.schedule, train.decay_steps, train.patience) == ("linear", train.steps, None)


def test_without_a_time_a_run_can_be_made_longer_and_other_tasks_keep_their_presets(tmp_path):
    translation, _ = recipe_for(tmp_path, minutes=None)
    assert translation.train.schedule == "inverse_sqrt" and translation.train.sampled_softmax
    other, _ = recipe_for(tmp_path, minutes=None, task="language_model")
    assert (other.train.sampled_softmax, other.train.embedding_rate_scale) == (0, 1)


@pytest.mark.parametrize("name", ["summarize", "language_model", "masked_lm", "classify"])
def test_texts_longer_than_the_model_reads_are_timed_at_its_length(monkeypatch, name):
    monkeypatch.setattr(throughput, "SECONDS", 0)
    monkeypatch.setattr(hardware, "peak_flops", lambda *_: 1.0)
    task = TASKS[name]
    layers = dict.fromkeys(task.layer_keys, 1) | dict(task.absent_layers)
    shape = ModelSettings(d_model=16, heads=2, d_ff=16, max_length=16, **layers)
    lengths = Lengths(*task.example_lengths(900, 900))
    assert step_seconds(shape, 50, task, lengths, TrainSettings(batch_tokens=64)) > 0


@pytest.mark.slow
@pytest.mark.parametrize("task", ["translate", "language_model", "masked_lm", "classify"])
def test_real_steps_are_timed_for_any_task(tmp_path, monkeypatch, task):
    monkeypatch.setattr(throughput, "SECONDS", 0)
    recipe, _ = recipe_for(tmp_path, minutes=10, task=task)
    assert recipe.task == task and recipe.train.steps > 10
