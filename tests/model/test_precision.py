"""What `compute.precision=auto` takes on a CPU, and that it changes nothing but rounding."""

from unittest import mock

import pytest
import tasks
import tiny
import torch
from tasks import TASKS
from team import on_workers
from torch.testing import assert_close

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.kernels import library
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training import hardware, optimizer
from attnflow.model.training.distributed import ProcessGroup
from attnflow.model.training.parallelism import replicated
from attnflow.model.training.setup import new_trainer

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(bool(library.obstacle()), reason="needs a C compiler")


@pytest.fixture
def processor_with_bf16(monkeypatch):
    """Any processor gives bf16's values. Without the instructions it is only slow."""
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: True)
    monkeypatch.setattr(hardware, "peak_flops", lambda *_: 1.0)


def trainer_of(d_model=128, settings=None, **options):
    layers = {"encoder_layers": 1, "decoder_layers": 1}
    shape = ModelSettings(d_model=d_model, heads=2, d_ff=16, **layers)
    settings = settings or TrainSettings()
    return new_trainer(NativeBackend(shape), settings, tiny.VOCAB, CPU, **options)


@pytest.mark.parametrize(
    ("d_model", "options", "precision", "fp32_products"),
    [
        (64, {}, "float32", "none"),
        (128, {}, "bfloat16", "bf16"),
        (128, {"compile": False}, "float32", "bf16"),
        (512, {"compile": False}, "bfloat16", "bf16"),
        (128, {"precision": "fp32"}, "float32", "none"),
    ],
)
def test_auto_takes_bf16_where_it_pays(
    processor_with_bf16, d_model, options, precision, fp32_products
):
    assert trainer_of(d_model, **options).precision == precision
    assert torch.backends.mkldnn.matmul.fp32_precision == fp32_products


def test_auto_stays_in_fp32_on_a_processor_without_bf16(monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: False)
    trainer = trainer_of(512)
    assert (trainer.precision, trainer.model.rounds_token_counts) == ("float32", False)


def test_no_worker_rounds_its_products_unless_all_can(processor_with_bf16, monkeypatch):
    def gather_with_an_older_processor(self, own):
        if own is torch.bfloat16:
            return [own, torch.float32]
        return [own, False if own is True else own]

    monkeypatch.setattr(ProcessGroup, "gather", gather_with_an_older_processor)
    assert trainer_of().precision == "float32"
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


def test_in_bf16_the_products_have_few_sizes(processor_with_bf16):
    trainer = trainer_of()
    batches = tiny.plan(rows=20_000, batch_tokens=1500).batches(())
    inputs = [part for _ in range(60) for part in trainer.prepare(next(batches).examples)]
    assert {len(side.tokens) % 8 for part in inputs for side in (part.source, part.target)} == {0}
    filled = sum(len(part.target.tokens) for part in inputs)
    assert filled < 1.08 * sum(part.predictions for part in inputs)


@pytest.mark.parametrize("name", TASKS)
def test_rounding_the_token_counts_changes_no_gradient(name):
    task = TASKS[name]
    batch = next(tasks.batches(task))
    gradients = []
    for is_rounded in (False, True):
        trainer = tiny.trainer(tasks.network(task), task=task)
        trainer.model.rounds_token_counts = is_rounded
        trainer.step(batch.examples)
        gradients.append(trainer.gradients.flat)
    assert_close(*gradients)


def test_a_resumed_training_in_bf16_ends_with_an_unbroken_ones_bits(processor_with_bf16):
    settings = TrainSettings(steps=4, checkpoint_every=2, optimizer="muon", warmup_steps=2)
    unbroken = tiny.fit(trainer_of(32, settings, precision="bf16"))
    resumed = trainer_of(32, settings, precision="bf16")
    resumed.restore(*unbroken.saved[2])
    assert tiny.fit(resumed).saved[4][0] == unbroken.saved[4][0]


def weights_on_unlike_devices():
    rank = ProcessGroup().rank
    exact = optimizer.orthogonalize
    with (
        mock.patch.object(replicated, "describe", lambda _: f"processor {rank}"),
        mock.patch.object(optimizer, "orthogonalize", lambda *a, **k: exact(*a, **k) + rank / 256),
    ):
        trainer = trainer_of(16, TrainSettings(optimizer="muon"))
        trainer.step(tiny.examples((5, 6), (7, 3)))
    return tiny.serialized(trainer.model.state_dict())


@pytest.mark.slow
def test_workers_that_round_muons_update_differently_keep_the_same_weights():
    first, second = on_workers(2, weights_on_unlike_devices)
    assert first == second
