"""A task brings its own loss, and no network needs to know."""

from dataclasses import replace

import pytest
import tiny
import torch

from attnflow.model.tasks import TRANSLATE


def squared_logits(network, inputs, settings):
    return network(inputs).square().sum()


@pytest.mark.parametrize("changes", [{}, tiny.SWAPPED["conv"]], ids=["transformer", "own"])
def test_a_tasks_own_loss_is_what_every_network_trains_on(changes):
    task = replace(TRANSLATE, loss=squared_logits)
    trainer = tiny.trainer(tiny.model(**changes), task=task, learning_rate=0.01)
    examples = tiny.examples((4, 6), (7, 3))
    torch.manual_seed(0)
    losses = [trainer.step(examples).totals.loss for _ in range(15)]
    with torch.no_grad():
        remaining = tiny.logits(trainer.model.eval(), examples).square().sum()
    assert remaining < losses[0] / 2
