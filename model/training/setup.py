"""A trainer, set up to get the most from its device."""

from collections.abc import Callable

import torch

from ..network.base import Network
from ..network.building import new_network
from ..network.layers import Stack
from ..settings import ModelSettings, TrainSettings
from . import hardware
from .compiling import speed_up
from .distributed import ProcessGroup
from .trainer import Trainer


def new_trainer(
    model_settings: ModelSettings,
    train_settings: TrainSettings,
    vocab_size: int,
    device: torch.device,
    *,
    labels: int = 0,
    code: bytes = b"",
    precision: str = "auto",
    micro_batch_tokens: int | None = None,
    recompute: bool = False,
    compile: bool | None = None,
    cuda_kernels: bool = False,
    prepare: Callable[[Network], None] = lambda model: None,
) -> Trainer:
    """Every worker calls it alike. `prepare` may load weights into the model, and freeze some."""
    torch.set_flush_denormal(True)  # tiny probabilities would slow some CPUs a hundredfold
    torch.manual_seed(train_settings.seed)
    model, group = new_network(model_settings, vocab_size, labels, code).to(device), ProcessGroup()
    prepare(model)
    group.broadcast(model)
    for stack in (each for each in model.children() if isinstance(each, Stack)):
        stack.recompute = recompute
    dtype = hardware.choose_dtype(precision, device, model_settings)
    hardware.round_products(precision == "bf32")
    fitting = min(group.gather(hardware.choose_micro_batch(device, model_settings)))
    trainer = Trainer(model, train_settings, micro_batch_tokens or fitting, dtype)
    trainer.peak_flops = sum(group.gather(hardware.peak_flops(device, dtype)))

    tokens = train_settings.steps * train_settings.batch_tokens // group.world_size
    work = model.flops(tokens, tokens, length=30)
    trainer.notes = speed_up(model, dtype, compile, cuda_kernels, work)
    return trainer
