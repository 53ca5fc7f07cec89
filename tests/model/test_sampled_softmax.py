"""Training against a sample of the vocabulary."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.tasks import TRANSLATE, losses
from attnflow.model.training.sampled_softmax import ROUNDING, CandidateSampler
from attnflow.model.training.setup import new_trainer

VOCAB = 1000
ZIPF = 1 / np.arange(1, 501) / (1 / np.arange(1, 501)).sum()
SETTINGS = TrainSettings(sampled_softmax=50, both_directions_steps=5, warmup_steps=1)


def pairs(count, seed=0):
    """Sources from the upper half of the vocabulary, and targets from the lower."""
    sides = np.random.default_rng(seed).choice(500, (count, 2, 10), p=ZIPF)
    return [(source + 500, target) for source, target in sides]


def trainer_with(settings=SETTINGS, **shape):
    backend = NativeBackend(ModelSettings(**tiny.SHAPE | {"dropout": 0.0} | shape))
    return new_trainer(backend, settings, VOCAB, torch.device("cpu"), typical=pairs(3000))


@pytest.mark.parametrize("output_bias", [False, True])
@pytest.mark.parametrize("r_drop", [0.0, 2.0])
def test_the_loss_is_that_of_the_candidates_corrected_logits(output_bias, r_drop):
    trainer = trainer_with(replace(SETTINGS, r_drop=r_drop), output_bias=output_bias)
    model = trainer.model
    if output_bias:
        model.embedding.bias.data.normal_()
    inputs = trainer.sampler.with_candidates(TRANSLATE.inputs(model, pairs(4)), step=9)
    tokens, log_chances = inputs.candidates
    assert len(tokens) == ROUNDING
    gold = torch.tensor([tokens.tolist().index(token) for token in inputs.target.tokens.tolist()])
    logits = model(inputs)[:, tokens] - log_chances
    expected = F.cross_entropy(logits, gold, label_smoothing=0.1, reduction="sum")
    actual = trainer.loss(inputs)  # Without dropout, R-Drop's two passes agree.
    assert_close(actual, expected)
    weights = list(model.parameters())
    gradients = (torch.autograd.grad(loss, weights) for loss in (actual, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("step", [5, 6])
def test_each_token_takes_part_as_often_as_its_correction_says(step):
    """So a sum over the candidates estimates that over the vocabulary, for either language."""
    trainer = trainer_with()
    estimate = torch.zeros(VOCAB)
    draws = 400
    for seed in range(draws):
        batch = pairs(10, seed + 1)
        if step <= SETTINGS.both_directions_steps:
            batch[::2] = [pair[::-1] for pair in batch[::2]]
        inputs = TRANSLATE.inputs(trainer.model, batch)
        tokens, log_chances = trainer.sampler.with_candidates(inputs, step).candidates
        estimate[tokens] += (-log_chances).exp() / draws
    for start, end in ((0, 10), (10, 100), (100, 500), (500, 600), (600, 1000)):
        assert estimate[start:end].mean() == pytest.approx(1, abs=0.15)


def test_the_model_learns_the_probabilities_of_the_full_softmax():
    settings = TrainSettings(
        steps=400, learning_rate=0.02, warmup_steps=5, schedule="linear", label_smoothing=0.0
    )
    trainer = trainer_with(replace(settings, sampled_softmax=20))
    for step in range(settings.steps):
        trainer.step(pairs(12, step))
    inputs = TRANSLATE.inputs(trainer.model.eval(), pairs(100, seed=999))
    learned = trainer.model(inputs).softmax(1).mean(0)
    for start, end in ((0, 10), (10, 100), (100, 500)):
        assert learned[start:end].sum().item() == pytest.approx(ZIPF[start:end].sum(), abs=0.05)
    entropy = -(ZIPF * np.log(ZIPF)).sum()
    assert losses.cross_entropy(trainer.model, inputs) / 1000 < entropy + 0.25


def test_a_resumed_training_draws_the_same_candidates():
    unbroken, resumed, full = trainer_with(), trainer_with(), trainer_with(TrainSettings())
    unbroken.step(pairs(4))
    resumed.restore(unbroken.weights(), unbroken.state())
    full.restore(unbroken.weights(), unbroken.state())
    first, second, third = (each.step(pairs(4, 1)).totals for each in (unbroken, resumed, full))
    assert first == second and first.loss != third.loss


def test_a_vocabulary_that_the_sample_would_fill_keeps_the_full_softmax():
    inputs = TRANSLATE.inputs(trainer_with().model, pairs(4))
    sampler = CandidateSampler(TrainSettings(sampled_softmax=VOCAB - 20), VOCAB, pairs(10))
    assert sampler.with_candidates(inputs, step=1) is inputs
