"""Compiling: our C kernels on a CPU, and `torch.compile` on a GPU."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import torch

from ..kernels import library
from ..network.base import Network
from ..network.layers import DecoderLayer, EncoderLayer
from ..network.loss import loss_and_gradient
from ..network.transformer import Transformer

# Compiling for a GPU takes about a minute and saves perhaps a third, so it pays from a few minutes
# of a fast card's work. Both figures are estimates.
FLOPS_THAT_REPAY = 3e16


def speed_up(
    model: Network, dtype: torch.dtype, wanted: bool | None, cuda_kernels: bool, flops: float
) -> list[str]:
    """Compile for a run of about this much arithmetic. Returns notes on what was left out."""
    library.enabled = wanted is not False
    if wanted is False:
        return []
    if model.device.type != "cuda":
        obstacle = library.obstacle()
        return [f"not using the C kernels, which need a C compiler: {obstacle}"] if obstacle else []
    if not isinstance(model, Transformer) or model.settings.attention != "full":
        return ["not compiling: only the Transformer with full attention is compiled"]
    if wanted is None and not cuda_kernels and flops < FLOPS_THAT_REPAY:
        return ["not compiling, as this run is too short to repay it; compute.compile=true insists"]
    if obstacle := _obstacle_to_triton(model.device):
        return [f"not compiling: {obstacle}"]
    obstacle = _obstacle_to_flash(model, dtype) if cuda_kernels else None
    if cuda_kernels and not obstacle:
        compile_layers(model, fixed=True, mode="reduce-overhead")
    else:
        compile_layers(model)
    return [f"not using compute.cuda_kernels: {obstacle}"] if obstacle else []


def compile_layers(model: Transformer, fixed: bool = False, **options: Any) -> None:
    """One graph for each kind of layer and one for the loss, whatever the sizes of a batch.

    Compiled whole, the model would take several times as long to start, and would hand over all its
    gradients at the end, too late to sum them during the backward pass.
    """
    from torch.fx.experimental import _config

    _config.use_duck_shape = False  # sizes equal by chance are not tied
    if fixed:  # not first while tracing
        import_module("torch.nn.attention.varlen")
    model.layout = "fixed" if fixed else "uniform"
    for layer in model.modules():
        if isinstance(layer, EncoderLayer | DecoderLayer):
            layer.compile(dynamic=True, **options)
    options.pop("mode", None)  # the loss sees only real tokens, so its sizes are never fixed
    model.chunk_loss = torch.compile(loss_and_gradient, dynamic=True, **options)


def uncompiled(model: Network) -> AbstractContextManager[object]:
    """For validation, whose other shapes and caches would be compiled to no gain."""
    return nullcontext() if model.layout == "tight" else torch.compiler.set_stance("force_eager")


def _obstacle_to_triton(device: torch.device) -> str | None:
    """Only a trial tells: it needs a recent card, a C compiler and Python's headers."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return None


def _obstacle_to_flash(model: Transformer, dtype: torch.dtype) -> str | None:
    d_k, d_v = model.settings.head_widths
    if dtype == torch.float32 or torch.cuda.get_device_capability(model.device)[0] < 8:
        return "flash attention needs half precision on an Ampere card or later"
    if d_k != d_v or d_k % 8 or d_k > 256:
        return "flash attention needs d_k equal to d_v, a multiple of 8 up to 256"
    return None
