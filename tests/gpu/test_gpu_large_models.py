"""Sharding, bf16 and 4 bits, on every GPU that there is. Without one, they are slow CPU tests."""

import sys
from pathlib import Path

import pytest
import torch
from test_gpu import VOCAB, batch, trainer

from attnflow.model.training.shards import is_sharded, local, whole

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from cards import on_every_card
from random_llama import lora_trainer, missing_libraries

KIND = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = [pytest.mark.slow] if KIND == "cpu" else []
needs_libraries = pytest.mark.skipif(
    bool(missing_libraries()), reason=f"needs {missing_libraries()}"
)

STEPS = 6
LAYOUTS = [("fp32", "adam"), ("fp32", "muon"), ("bf16", "adam"), ("fp16", "adam")]
LLAMA = {"vocab_size": VOCAB, "hidden_size": 64, "intermediate_size": 128}
LLAMA |= {"num_hidden_layers": 2, "num_attention_heads": 2}


def losses(trainer):
    """Return the loss of each of some steps. In the second, only the first worker has work."""
    batches = [batch(number)[: 1 if number == 1 else None] for number in range(STEPS)]
    updates = [trainer.step(trainer.group.share(examples)) for examples in batches]
    return [update.totals.loss / update.totals.predictions for update in updates]


def train_sharded(device):
    results = []
    for precision, optimizer in LAYOUTS:
        sharded = trainer(device, optimizer, precision=precision, sharded=True)
        embedding = sharded.model.embedding.weight
        assert is_sharded(embedding) and local(embedding).device == device
        curve = losses(sharded)
        results.append((curve, whole(embedding).detach().cpu().tolist()))
        assert sharded.snapshot().weights_digest()
    return results


@pytest.fixture(scope="module")
def sharded():
    return on_every_card(KIND, train_sharded)[-1]


@pytest.mark.parametrize(("precision", "optimizer"), LAYOUTS)
def test_sharded_workers_follow_one_cpus_training(precision, optimizer, sharded):
    curve, embedding = sharded[LAYOUTS.index((precision, optimizer))]
    alone = trainer("cpu", optimizer)
    first = alone.model.embedding.weight.detach().clone()
    assert curve == pytest.approx(losses(alone), rel=0.03)
    last = alone.model.embedding.weight.detach()
    assert (torch.tensor(embedding) - last).norm() < 0.3 * (last - first).norm()


def tune(device, base, **options):
    """Return the losses of LoRA in bf16, and the bytes of a worker's frozen weights."""
    tuner = lora_trainer(LLAMA, device, base, precision="bf16", **options)
    frozen = [local(weight) for weight in tuner.model.parameters() if not weight.requires_grad]
    return losses(tuner), sum(weight.nbytes for weight in frozen)


def tune_sharded(device):
    return [tune(device, base, sharded=True) for base in (None, "int4")]


@needs_libraries
def test_lora_on_bf16_and_on_4_bits_follows_the_cpus_fp32_whether_sharded_or_not():
    expected = losses(lora_trainer(LLAMA, torch.device("cpu"), None, precision="fp32"))
    alone = [tune(torch.device(KIND), base) for base in (None, "int4")]
    sharded = on_every_card(KIND, tune_sharded)[0]
    (_, bytes_in_bf16), (_, bytes_in_int4) = alone
    assert bytes_in_int4 < 0.4 * bytes_in_bf16
    for (curve, size), (sharded_curve, sharded_size) in zip(alone, sharded, strict=True):
        assert curve == pytest.approx(expected, rel=0.03)
        assert sharded_curve == pytest.approx(curve, rel=0.01)
        assert sharded_size < 0.55 * size
