"""A trainer, set up to get the most from its device."""

from collections.abc import Callable

import torch

from ..network.families import new_network
from ..network.transformer import Transformer
from ..settings import ModelSettings, TrainSettings
from . import hardware
from .compiling import speed_up
from .team import Team
from .trainer import Trainer


def new_trainer(
    model_settings: ModelSettings,
    train_settings: TrainSettings,
    vocab_size: int,
    device: torch.device,
    *,
    labels: int = 0,
    precision: str = "auto",
    micro_batch_tokens: int | None = None,
    recompute: bool = False,
    compile: bool | None = None,
    cuda_kernels: bool = False,
    prepare: Callable[[Transformer], None] = lambda model: None,
) -> Trainer:
    """Every worker calls it alike. `prepare` may load weights into the model, and freeze some."""
    torch.set_flush_denormal(True)  # tiny probabilities would slow some CPUs a hundredfold
    torch.manual_seed(train_settings.seed)
    model, team = new_network(model_settings, vocab_size, labels).to(device), Team()
    prepare(model)
    model.encoder.recompute = model.decoder.recompute = recompute
    dtype = hardware.choose_dtype(precision, device, model_settings)
    hardware.round_products(precision == "bf32")
    fitting = min(team.gather(hardware.choose_micro_batch(device, model_settings)))
    trainer = Trainer(model, train_settings, micro_batch_tokens or fitting, dtype)
    trainer.peak_flops = sum(team.gather(hardware.peak_flops(device, dtype)))

    tokens = train_settings.steps * train_settings.batch_tokens // team.size
    work = model_settings.flops(vocab_size, tokens, tokens, length=30)
    trainer.notes = speed_up(model, dtype, compile, cuda_kernels, work)
    return trainer
