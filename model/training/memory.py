"""Refusing a training that is too large, where the system would kill it without a word."""

import os

from torch import nn

from ... import RunError

# Bytes for each parameter. A model is held once, in fp32. A trained parameter also has a gradient
# and two moments, and is copied with the moments for a checkpoint. Averaging and merging go tensor
# by tensor, and so need less than training.
TO_HOLD = 4
TO_TRAIN = 24


def memory() -> int:
    """Return the bytes of physical memory that this machine has."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory_to_train(model: nn.Module) -> None:
    """Raise RunError if this machine's memory is too small to train a network on its CPU."""
    held = sum(weight.numel() for weight in model.parameters())
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    needed = TO_HOLD * held + TO_TRAIN * trained
    if needed > memory():
        raise RunError(
            f"Training this model needs {needed / 1e9:,.0f} GB of memory, and a worker's machine "
            f"has {memory() / 1e9:.0f} GB. Set finetune.lora or finetune.freeze."
        )
