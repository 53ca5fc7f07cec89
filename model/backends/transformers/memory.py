"""Refusing a model that is too large, where the system would kill the process without a word."""

import os
from typing import Any

from .... import InputError, RunError
from .checkpoint import CheckpointConfig
from .library import config_from, meta_model

# Bytes for each parameter. Loading holds one copy in fp32. A trained one also has a gradient and
# two moments, and is copied with those for a checkpoint.
TO_LOAD, TO_HOLD, TO_TRAIN = 4, 4, 24


def memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory_to_load(checkpoint: CheckpointConfig) -> None:
    size = meta_model(checkpoint.head, config_from(checkpoint.config)).num_parameters()
    if (needed := TO_LOAD * size) > memory():
        raise InputError(
            f"its {size / 1e9:,.1f} billion parameters need {needed / 1e9:,.0f} GB of memory to "
            f"load, and this machine has {memory() / 1e9:.0f} GB. Choose a smaller model"
        )


def require_memory_to_train(model: Any) -> None:
    needed = sum(w.numel() * (TO_HOLD + TO_TRAIN * w.requires_grad) for w in model.parameters())
    if needed > memory():
        raise RunError(
            f"Training this model needs {needed / 1e9:,.0f} GB of memory, and a worker's machine "
            f"has {memory() / 1e9:.0f} GB. Set finetune.lora or finetune.freeze."
        )
