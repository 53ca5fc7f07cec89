"""Attention weights. Any kind of attention puts out its weights if its values are one-hot."""

from contextlib import ExitStack
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import InputError
from ..attention_maps import KINDS, Weights
from ..tokens import Example
from .attention import MultiHeadAttention
from .base import Network


@torch.inference_mode()
def attention_weights(model: Network, example: Example) -> dict[str, list[Weights]]:
    """The weights of every layer, by kind, for one example."""
    found: dict[str, list[Weights]] = {kind: [] for kind in KINDS}

    def note(kind: str, attention: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        q, k, v, *rest = arguments
        keys, d_v = v.shape[2:]  # as many keys at a time as a value has room for
        one_hot = F.pad(torch.eye(keys).to(v), (0, -keys % d_v)).repeat(*v.shape[:2], 1, 1)
        parts = [attention.forward(q, k, v.contiguous(), *rest) for v in one_hot.split(d_v, 3)]  # type: ignore[no-untyped-call]
        found[kind].append(torch.cat(parts, dim=3)[0, :, :, :keys].float().cpu().numpy())

    layers = {name: m for name, m in model.named_modules() if isinstance(m, MultiHeadAttention)}
    if not layers:
        name = (
            "A public checkpoint"
            if model.settings.is_pretrained
            else f"The network {model.settings.network}"
        )
        raise InputError(f"{name} has no attention maps to show.")
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hook = partial(note, "cross" if "cross" in name else name.partition(".")[0])
            hooks.enter_context(layer.get_submodule("attention").register_forward_pre_hook(hook))
        model(model.collate([example]))
    return found
