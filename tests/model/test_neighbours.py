"""Every kind of attention learns to read the tokens beside a masked one."""

import numpy as np
import pytest
import torch

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.settings import ATTENTIONS, ModelSettings, TrainSettings
from attnflow.model.tasks import TASKS
from attnflow.model.training.setup import new_trainer

TASK = TASKS["masked_lm"]
MASK = 0
VOCAB = 16
RUNS = 32  # of three equal tokens
OPTIONS = {"window": {"size": 8}, "linformer": {"rank": 48}, "performer": {"features": 32}}


def masked_runs(rng, texts):
    """Texts of random runs such as 7 7 7, in half of which the middle token is masked."""
    examples = []
    for _ in range(texts):
        text = rng.integers(1, VOCAB, RUNS).repeat(3)
        positions = 3 * np.sort(rng.choice(RUNS, RUNS // 2, replace=False)) + 1
        answers = np.stack([positions, text[positions]], axis=1)
        text[positions] = MASK
        examples.append((text, answers))
    return examples


def accuracy_after_training(kind, options):
    shape = ModelSettings(
        d_model=32,
        heads=2,
        d_ff=32,
        encoder_layers=1,
        decoder_layers=0,
        dropout=0.0,
        norm="pre",
        max_length=3 * RUNS,
        attention=kind,
        attention_options=options,
    )
    settings = TrainSettings(
        steps=250, optimizer="muon", learning_rate=0.03, warmup_steps=10, schedule="linear"
    )
    trainer = new_trainer(NativeBackend(shape), settings, VOCAB, torch.device("cpu"), task=TASK)
    rng = np.random.default_rng(0)
    for _ in range(settings.steps):
        trainer.step(masked_runs(rng, 6))
    inputs = TASK.inputs(trainer.model.eval(), masked_runs(rng, 30))
    return (trainer.model(inputs).argmax(1) == inputs.target.tokens).float().mean()


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_a_masked_token_is_copied_from_its_neighbours(kind):
    assert accuracy_after_training(kind, OPTIONS.get(kind)) > 0.8


def test_random_features_alone_fail_at_that():
    assert accuracy_after_training("performer", {"features": 32, "neighbours": 0}) < 0.5
