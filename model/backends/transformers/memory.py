"""Refusing a model that is too large, where the system would kill the process without a word."""

import os

from .... import InputError
from .checkpoint import CheckpointConfig
from .library import config_from, meta_model

BYTES_PER_PARAMETER = 4  # A loaded model is held once, in fp32.


def memory() -> int:
    """Return the bytes of physical memory that this machine has."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory_to_load(checkpoint: CheckpointConfig) -> None:
    """Raise InputError if this machine's memory cannot hold the checkpoint's weights in fp32."""
    size = meta_model(checkpoint.head, config_from(checkpoint.config)).num_parameters()
    needed = BYTES_PER_PARAMETER * size
    if needed > memory():
        raise InputError(
            f"its {size / 1e9:,.1f} billion parameters need {needed / 1e9:,.0f} GB of memory to "
            f"load, and this machine has {memory() / 1e9:.0f} GB. Choose a smaller model"
        )
