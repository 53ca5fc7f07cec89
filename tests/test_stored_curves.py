"""A released recipe still trains the same model, so that its cache keys still tell the truth.

The seeded weights, the batches, the noise, the dropout and the optimiser all show in these curves.
To add one for a new case: python tests/test_stored_curves.py, which never changes a stored curve.
"""

import json
from pathlib import Path

import pytest
import tasks
import torch

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.kernels import library
from attnflow.model.settings import TrainSettings
from attnflow.model.training.setup import new_trainer

STORED = Path(__file__).with_name("stored") / "curves.json"
FORMS = {  # of the model, and of its training
    "paper": ({}, {"label_smoothing": 0.1}),
    "modern": (
        {"norm": "pre", "positions": "learned", "activation": "gelu", "output_bias": True},
        {"optimizer": "muon", "weight_decay": 0.1, "clip_norm": 1.0, "label_smoothing": 0.0},
    ),
    "dropout": ({"dropout": 0.2, "word_dropout": 0.1}, {}),
}
CASES = [f"{task}, {form}" for task in tasks.TASKS for form in FORMS]


def curve(case):
    """The loss of each of the first steps, for one prediction."""
    name, form = case.split(", ")
    task, (model, train) = tasks.TASKS[name], FORMS[form]
    trainer = new_trainer(
        NativeBackend(tasks.settings(task, **model)),
        TrainSettings(learning_rate=0.005, warmup_steps=3, **train),
        tasks.vocabulary().vocab_size,
        torch.device("cpu"),
        task=task,
        precision="fp32",
    )
    losses, progress = [], trainer.progress
    for _, batch in zip(range(12), tasks.batches(task), strict=False):
        progress.loss_sum, progress.predictions = 0.0, 0
        trainer.step(batch.examples, batch.target_tokens)
        losses.append(round(progress.loss_sum / progress.predictions, 6))
    return losses


@pytest.mark.parametrize("case", CASES)
def test_training_follows_the_stored_loss_curve(case):
    if case.endswith("dropout") and library.obstacle():
        pytest.skip("without the C kernels, dropout draws other masks")
    # Another processor rounds otherwise, but by far less than another seed or order would change.
    assert curve(case) == pytest.approx(json.loads(STORED.read_text())[case], rel=2e-4)


if __name__ == "__main__":
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    lines = (f'  "{case}": {stored.get(case) or curve(case)}' for case in CASES)
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
