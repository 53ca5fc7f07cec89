"""A GPU beside the CPU. `python -m pytest tests/gpu` needs PyTorch, NumPy and safetensors."""

import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.search.beam import Rules, beam_search
from attnflow.model.search.lengths import LengthLimit
from attnflow.model.settings import DecodeSettings, ModelSettings, TrainSettings
from attnflow.model.training.setup import new_trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

VOCAB, END = 64, 2
SHAPE = ModelSettings(d_model=64, heads=2, d_ff=96, encoder_layers=2, decoder_layers=2, dropout=0)
PATHS = {
    "eager": {"compile": False},
    "compiled": {"compile": True},
    "kernels": {"compile": True, "cuda_kernels": True},
}


def batch(number):
    """Sentences to copy."""
    random = np.random.default_rng(number)
    lengths = random.integers(3, 10 + number % 20, 40)
    return [(np.append(random.integers(3, VOCAB, length), END),) * 2 for length in lengths]


def trainer(device, optimizer="adam", **options):
    settings = TrainSettings(warmup_steps=10, learning_rate=0.003, optimizer=optimizer)
    return new_trainer(
        NativeBackend(SHAPE),
        settings,
        VOCAB,
        torch.device(device),
        micro_batch_tokens=300,
        trial=batch(0),
        **options,
    )


def mean_loss(trainer):
    for number in range(30):
        trainer.step(batch(number))
    return trainer.progress.loss_sum / trainer.progress.predictions


@pytest.mark.parametrize("path", PATHS)
def test_each_path_gives_the_cpus_gradient(path):
    cpu, gpu = trainer("cpu"), trainer("cuda", **PATHS[path])
    assert not gpu.warnings
    if gpu.notes:
        pytest.skip(gpu.notes[0])
    for number in range(4):  # CUDA graphs are warmed, recorded, and only then replayed
        gpu.model.load_state_dict(cpu.model.state_dict())
        cpu.step(batch(number // 3))
        gpu.step(batch(number // 3))
        expected = cpu.gradients.flat
        assert (gpu.gradients.flat.cpu() - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_each_precision_follows_the_cpus_loss(precision, optimizer):
    gpu = trainer("cuda", optimizer, precision=precision)
    assert mean_loss(gpu) == pytest.approx(mean_loss(trainer("cpu", optimizer)), rel=0.03)


@pytest.mark.parametrize("path", PATHS)
def test_the_host_waits_once_a_step(path):
    gpu = trainer("cuda", **PATHS[path])
    for _ in range(4):
        gpu.step(batch(0))
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            gpu.step(batch(0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(each.message) for each in caught) == 1


@torch.no_grad()
def test_the_search_finds_what_the_cpus_does():
    found, sources = [], [source for source, _ in batch(0)[:5]]
    for device in ("cpu", "cuda"):
        model = trainer(device, compile=False).model.double().eval()
        decoder, rules = model.start_decoding(sources), Rules.of(END, [0, 1], [END], model.device)
        best = beam_search(decoder, [LengthLimit(8, 8)] * 5, rules, DecodeSettings())
        found.append([(each.tokens, each.score) for (each,) in best])
    assert_close(*found)
