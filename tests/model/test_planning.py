"""The arithmetic of memory, held to what a real trainer holds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from attnflow.model import host
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.planning.cards import card_named, parse_gpus
from attnflow.model.planning.memory import worker_memory
from attnflow.model.planning.outline import Lengths, outline_of
from attnflow.model.planning.placement import place
from attnflow.model.planning.workload import Devices, Workload
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training.trainer import Trainer
from attnflow.pipelines.console.terminal import quantity

GB = 10**9
CPU = Devices(name="CPU", kind="cpu", workers=1, memory=8 * GB)
SHAPE = ModelSettings(d_model=32, heads=2, d_ff=128, encoder_layers=2, decoder_layers=2, dropout=0)


def workload_of(shape, vocab_size, **settings):
    outline = outline_of(NativeBackend(shape), vocab_size)
    return Workload(outline=outline, lengths=Lengths(20, 20), settings=TrainSettings(**settings))


@pytest.mark.parametrize("settings", [{}, {"optimizer": "muon", "ema_decay": 0.9}])
def test_the_counted_memory_is_what_a_trainer_holds(settings):
    workload = workload_of(SHAPE, 100, **settings)
    memory = worker_memory(workload, CPU, sharded=False, micro_batch_tokens=100)
    trainer = Trainer(NativeBackend(SHAPE).new_network(100), workload.settings, 100)
    weights = list(trainer.model.parameters())
    state = [tensor for tensor in trainer.optimizer.state.values() if tensor.ndim]
    held = [*weights, *(weight.grad for weight in weights), *state, *trainer.ema.values()]
    assert memory.certain == sum(tensor.nbytes for tensor in held)


@pytest.mark.parametrize(
    ("activation", "excess"), [("swiglu", 1.25), ("gelu", 1.25), ("relu", 1.6)]
)
def test_the_activations_are_near_what_autograd_keeps(activation, excess):
    """ReLU works in place, and so keeps less than is estimated."""
    shape = replace(SHAPE, activation=activation)
    memory = worker_memory(workload_of(shape, 100), CPU, sharded=False, micro_batch_tokens=200)
    trainer = Trainer(NativeBackend(shape).new_network(100), TrainSettings(), 200)
    (inputs,) = trainer.prepare([(np.arange(3, 23), np.arange(3, 23))] * 10)
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        trainer.model.states(inputs)
    for weight in trainer.model.parameters():
        kept.pop(weight.untyped_storage().data_ptr(), None)
    assert 0.9 < memory.activations / sum(map(len, kept.values())) < excess


def test_auto_shards_only_what_needs_it_and_sizes_the_micro_batch():
    workload = workload_of(replace(SHAPE, d_model=4096, d_ff=16384), 32_000, batch_tokens=200_000)
    roomy, tight = (Devices(name="", kind="cuda", workers=4, memory=n * GB) for n in (80, 18))
    assert not place(workload, roomy).sharded
    assert place(replace(workload, sharding="full"), roomy).sharded
    placement = place(workload, tight)
    assert placement.sharded and placement.fits
    assert 1024 < placement.micro_batch_tokens < place(workload, roomy).micro_batch_tokens
    whole = place(replace(workload, sharding="none"), tight)
    assert not whole.fits and not whole.cannot_fit  # An estimate is no ground for a refusal.
    assert not place(workload, replace(tight, workers=1)).sharded


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "1000"}),
        (
            "0::/job/step",
            {"job/memory.max": "1000", "job/step/memory.max": "max"},
        ),
        ("5:cpu:/a\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "1000\n"}),
    ],
)
def test_the_limit_of_a_container_or_a_job_is_found(groups, files, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "GROUPS", tmp_path)
    monkeypatch.setattr(host, "OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(groups)
    assert host.memory_limit() > 10**8
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert host.memory_limit() == 1000


@pytest.mark.parametrize(
    ("driver_name", "typed"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "8 x H100 PCIe"),
        ("NVIDIA A100-SXM4-40GB", "4xa100-40gb"),
        ("NVIDIA L40S", "L40S"),
        ("NVIDIA L4", "1XL4"),
        ("NVIDIA GeForce RTX 4090", "2xRTX4090"),
    ],
)
def test_a_card_is_known_by_its_drivers_name_and_as_people_type_it(driver_name, typed):
    assert card_named(driver_name) == parse_gpus(typed)[1]


def test_a_part_of_a_card_has_no_rating():
    assert card_named("NVIDIA A100-SXM4-40GB MIG 1g.5gb") is None


def test_parameters_are_written_without_an_exponent():
    counts = 252_000, 63_082_496, 999_600_000, 1.32e9, 1.2e12
    assert list(map(quantity, counts)) == ["0.252M", "63.1M", "1B", "1.32B", "1,200B"]
