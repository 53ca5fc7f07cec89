"""Which networks and sources the C code can take. It checks no bounds, so they are checked here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from ...kernels import library
from ...network import attention, dropout, layers
from ...network.base import Network
from ...network.transformer import Embedding, Transformer
from ...tokens import Tokens
from ..batches import LARGE_WEIGHTS
from . import structs

# A module of any other class, such as another attention or a layer with adapters, must run itself.
KNOWN_MODULES = {
    *(Transformer, Embedding, dropout.Dropout, dropout.WordDropout),
    *(attention.MultiHeadAttention, attention.FullAttention, attention.Rotary),
    *(layers.Stack, layers.EncoderLayer, layers.DecoderLayer, layers.Residual),
    *(layers.FeedForward, layers.OutputTransform),
    *(nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Identity, nn.ModuleList),
}


def state_of(network: Network) -> list[tuple[int, int]] | None:
    """Return each weight's address and count of changes, or None if the network must run itself.

    Every search asks this, so it walks the modules itself, which is quicker than `parameters`.
    """
    if "start_decoding" in vars(network):  # Somebody has wrapped it.
        return None
    state = []
    modules: list[Any] = [network]
    for module in modules:
        if type(module) not in KNOWN_MODULES or module.training:
            return None
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            return None
        modules += [child for child in module._modules.values() if child is not None]
        for weight in module._parameters.values():
            if weight is not None:
                state.append((weight.data_ptr(), 0 if weight.is_inference() else weight._version))
    return state


def can_be_packed(network: Transformer) -> bool:
    """Return whether a network's weights suit the C code, and are few enough to hold twice."""
    weights = list(network.parameters())
    return (
        all(library.serves(tensor) for tensor in [*weights, *network.buffers()])
        and sum(weight.nbytes for weight in weights) < LARGE_WEIGHTS
        and _has_the_shapes_of_its_settings(network)
        and structs.is_built()
        and network.settings.max_length <= structs.constant("most_keys")
    )


def _has_the_shapes_of_its_settings(network: Transformer) -> bool:
    """Return whether no matrix has been added, or replaced by one of another size."""
    settings = network.settings
    d_model = settings.d_model
    keys, values = (settings.heads * width for width in settings.head_widths)
    shapes = {
        **dict.fromkeys(("w_q", "w_k"), (keys, d_model)),
        **dict.fromkeys(("w_1", "w_up"), (settings.d_ff, d_model)),
        "w_v": (values, d_model),
        "w_o": (d_model, values),
        "w_2": (d_model, settings.d_ff),
        "w": (d_model, d_model),
        "norm": (d_model,),
        "embedding": (network.vocab_size, d_model),
    }
    positions = network.embedding.positions
    if positions is not None and positions.shape != (settings.max_length, d_model):
        return False
    return all(
        weight.shape == shapes.get(name.split(".")[-2])
        for name, weight in network.named_parameters()
        if name.endswith(".weight")
    )


def are_readable(sources: Sequence[Tokens], network: Network) -> bool:
    """Return whether there are sources, and they stay within the network's tables."""
    lengths = [len(source) for source in sources]
    if not lengths or min(lengths) < 1 or max(lengths) > network.settings.max_length:
        return False
    tokens = np.concatenate(sources)
    return bool(tokens.min() >= 0 and tokens.max() < network.vocab_size)
