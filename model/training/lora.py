"""Merging LoRA's adapters (Hu et al. 2021) into the weights of the model that they adapt.

`Network.add_adapters` adds them. A checkpoint then holds only what is trained.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..description import ModelDescription
from ..folder import ModelFolder
from ..settings import LoraSettings


def merged(
    model: ModelDescription,
    parent: ModelFolder,
    settings: LoraSettings,
    checkpoints: Sequence[Mapping[str, Tensor]],
) -> list[Mapping[str, Tensor]]:
    """Return the whole weights of `model` at each checkpoint of its adapters.

    A tensor is merged only when it is read, so these take next to no memory.
    """
    with torch.random.fork_rng(devices=[]):  # The caller's random numbers are not ours to spend.
        return model.backend.merge_adapters(model, parent, parent.weights, settings, checkpoints)
