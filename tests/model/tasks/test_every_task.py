"""What must hold whatever the task."""

from itertools import islice

import numpy as np
import pytest
import tasks
import tiny
import torch
from safetensors.torch import load
from tasks import TASKS
from team import on_workers
from torch.testing import assert_close

from attnflow.model.backends.loading import open_folder, open_model

pytestmark = pytest.mark.usefixtures("one_thread")

every_task = pytest.mark.parametrize("name", TASKS)
STEPS = {"steps": 30, "checkpoint_every": 15, "optimizer": "muon", "ema_decay": 0.9}


@every_task
def test_a_resumed_training_gives_the_same_bits_and_curves(name):
    task = TASKS[name]
    whole, first, rest = (
        tiny.trainer(tasks.network(task, dropout=0.1), task=task, **STEPS) for _ in range(3)
    )
    unbroken = tasks.fit(task, whole)
    before = tasks.fit(task, first, tiny.Hooks(stop_at=7))
    rest.restore(*before.saved[7])
    after = tasks.fit(task, rest)
    assert rest.progress.position[0] > 0, "it should pass into another epoch"
    assert (rest.weights(), rest.state()) == (whole.weights(), whole.state())
    assert before.curves | after.curves == unbroken.curves


def train_all():
    results = {}
    for name, task in TASKS.items():
        trainer = tiny.trainer(
            tasks.network(task).double(), micro=64, task=task, steps=6, checkpoint_every=6
        )
        results[name] = (
            tasks.fit(task, trainer).curves["valid", 6],
            tiny.serialized(trainer.weights()),
        )
    return results


@pytest.fixture(scope="module")
def on_one_and_on_two():
    return train_all(), *on_workers(2, train_all)


@every_task
def test_one_worker_and_two_give_the_same_model(name, on_one_and_on_two):
    (scores, weights), first, second = (each[name] for each in on_one_and_on_two)
    assert first == second and first[0] == pytest.approx(scores)
    assert_close(load(first[1]), load(weights), rtol=0, atol=1e-6)


@every_task
def test_an_examples_loss_does_not_depend_on_its_batch_or_the_layout(name):
    model = tasks.network(TASKS[name], output_bias=True, output_transform=True)
    for weight in getattr(model, "head", {}).values():
        torch.nn.init.normal_(weight)
    examples = [each for batch in islice(tasks.batches(TASKS[name]), 3) for each in batch.examples]
    alone = sum(tiny.loss(model, [example], 0.1) for example in examples)
    assert_close(tiny.loss(model, examples, 0.1), alone)
    for model.layout in ("uniform", "fixed"):
        assert_close(tiny.loss(model, examples, 0.1), alone)


@every_task
@pytest.mark.parametrize(
    "form", [{}, {"norm": "pre", "embedding_norm": True, "output_transform": True}]
)
def test_all_parameters_learn(name, form):
    task = TASKS[name]
    model = tasks.network(task, **form)
    tiny.loss(model, next(tasks.batches(task)).examples, 0.0).backward()
    assert [key for key, each in model.named_parameters() if each.grad is None] == []


@every_task
def test_a_stored_model_answers_and_shows_its_attention(name, tmp_path):
    folder = tasks.trained(name)
    folder.save(tmp_path)
    assert open_folder(tmp_path) == folder
    model = open_model(folder, folder.task.default_decode, "cpu")
    text = "The dog <mask> the cat." if folder.task.noise else "The dog sees the cat."
    together = model.predict([text, "A cat.", text])
    assert together[0] == together[2] == model.predict([text])[0] and "<mask>" not in together[0]

    maps = model.attention(text)
    kinds = {"encoder-only": ["encoder"], "decoder-only": ["decoder"]}
    assert maps.kinds == kinds.get(folder.task.family, ["cross", "encoder", "decoder"])
    for kind in maps.kinds:
        shape = 2, 2, len(maps.queries(kind)), len(maps.keys(kind))
        assert np.stack(maps.layers(kind)).shape == shape
        np.testing.assert_allclose(np.stack(maps.layers(kind)).sum(3), 1, atol=1e-5)
