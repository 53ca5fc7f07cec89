"""Hooks that record attention weights.

Any kind of attention puts out its weights if its values are one-hot, so no kind needs code for it.
"""

from contextlib import ExitStack
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import InputError
from ..attention_maps import KINDS, Weights
from .attention import MultiHeadAttention
from .base import Inputs, Network


@torch.inference_mode()
def attention_weights(model: Network, inputs: Inputs) -> dict[str, list[Weights]]:
    """Run the model on the inputs of one example, and return the attention weights of each layer.

    They are listed under the kind of attention: "encoder", "decoder" or "cross".
    """
    layers = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, MultiHeadAttention)
    }
    if not layers:
        raise InputError(f"{model.name} has no attention maps to show.")
    weights: dict[str, list[Weights]] = {kind: [] for kind in KINDS}
    with ExitStack() as hooks:
        for name, layer in layers.items():
            kind = "cross" if "cross" in name else name.partition(".")[0]
            hook = partial(_record_weights, weights[kind])
            hooks.enter_context(layer.get_submodule("attention").register_forward_pre_hook(hook))
        model(inputs)
    return weights


def _record_weights(
    recorded: list[Weights], attention: nn.Module, arguments: tuple[Tensor, ...]
) -> None:
    """Append to `recorded` the weights (H, T, S) that an attention gives for these arguments."""
    q, k, v, *masking = arguments
    keys, d_v = v.shape[2:]
    one_hot = F.pad(torch.eye(keys).to(v), (0, -keys % d_v)).repeat(*v.shape[:2], 1, 1)
    # One call gives the weights of as many keys as a value has dimensions.
    parts = [attention.forward(q, k, part.contiguous(), *masking) for part in one_hot.split(d_v, 3)]  # type: ignore[no-untyped-call]
    weights = torch.cat(parts, dim=3)[0, :, :, :keys]
    recorded.append(weights.float().cpu().numpy())
