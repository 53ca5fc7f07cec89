"""The losses that tasks train on. Each is summed over the predictions of one micro-batch.

A loss needs only a network's logits. Where those come from one linear layer, `fused_loss.py`
gives the same result without ever holding them all.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..network.base import Inputs, LinearOutputNetwork, Network, not_compiled
from .fused_loss import (
    ChunkLoss,
    loss_and_gradient,
    r_drop_loss_and_gradient,
    smoothed_cross_entropy,
)


def cross_entropy(network: Network, inputs: Inputs, smoothing: float = 0.0) -> Tensor:
    """Return the summed label-smoothed cross-entropy of the gold tokens (section 5.4)."""
    if isinstance(network, LinearOutputNetwork):
        # The number of candidates changes from batch to batch, which a compiled graph cannot.
        compiled = not_compiled if inputs.candidates else network.compiled
        chunk_loss = compiled(loss_and_gradient)
        return _fused(network, network.states(inputs), inputs, smoothing, chunk_loss)
    gold = inputs.target.tokens
    return F.cross_entropy(network(inputs), gold, label_smoothing=smoothing, reduction="sum")


def r_drop(network: Network, inputs: Inputs, smoothing: float, weight: float) -> Tensor:
    """Return the summed R-Drop loss (Liang et al. 2021) of two passes with their own dropout.

    That is their mean cross-entropy, plus `weight` times their mean KL divergence.
    """
    if isinstance(network, LinearOutputNetwork):
        passes = torch.stack([network.states(inputs), network.states(inputs)], dim=1)
        chunk_loss = partial(r_drop_loss_and_gradient, weight=weight)
        return _fused(network, passes, inputs, smoothing, chunk_loss) / 2
    return plain_r_drop(network, inputs, smoothing, weight)


def plain_r_drop(network: Network, inputs: Inputs, smoothing: float, weight: float) -> Tensor:
    """Return the summed R-Drop loss, computed from all the logits of two passes."""
    real = slice(inputs.predictions)
    dtype = torch.promote_types(next(network.parameters()).dtype, torch.float32)
    log_p = network(inputs)[real].log_softmax(1, dtype=dtype)
    log_q = network(inputs)[real].log_softmax(1, dtype=dtype)
    both = log_p + log_q
    entropies = (1 - smoothing) * F.nll_loss(both, inputs.target.tokens[real], reduction="sum")
    entropies = entropies - smoothing * both.mean(1).sum()
    divergences = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum()
    return torch.div(entropies + weight * divergences, 2)


def _fused(
    network: LinearOutputNetwork,
    states: Tensor,
    inputs: Inputs,
    smoothing: float,
    chunk_loss: ChunkLoss,
) -> Tensor:
    """Return the summed loss of final hidden states, computed in chunks by `chunk_loss`."""
    states = network.transform(states)
    gold = inputs.target.tokens
    if inputs.predictions < len(gold):  # The rest only fill up a fixed size.
        states = states[: inputs.predictions]
        gold = gold[: inputs.predictions]
    weight, bias = network.output_layer()
    if inputs.candidates:
        tokens, log_chances = inputs.candidates
        gold = torch.searchsorted(tokens, gold)
        weight = torch.embedding(weight, tokens)
        correction = -log_chances.to(weight.dtype)
        bias = correction if bias is None else bias[tokens] + correction
    if bias is not None:
        # The bias becomes the weight of an input that is always 1. Adding 8 columns, rather
        # than one, keeps the matrices aligned.
        weight = torch.cat([weight, F.pad(bias[:, None], (0, 7))], dim=1)
        states = F.pad(states, (0, 8), value=1)
    return smoothed_cross_entropy(states, weight, gold, smoothing, chunk_loss)
