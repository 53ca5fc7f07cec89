"""Compiling: our C kernels on a CPU, and `torch.compile` on a GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..kernels import library
from ..network.base import Network
from ..network.layers import DecoderLayer, EncoderLayer
from ..network.loss import loss_and_gradient
from ..network.transformer import Transformer
from ..tokens import Example
from .self_check import SelfCheck
from .trainer import Trainer

# Compiling for a GPU takes a minute or two and saves perhaps a third, so it pays from a few minutes
# of a fast card's work. Both figures are estimates.
FLOPS_THAT_REPAY = 3e16
FastPaths = dict[str, Callable[[], None]]  # by name, what switches each on; the fastest first


def speed_up(
    trainer: Trainer, wanted: bool | None, cuda_kernels: bool, trial: Sequence[Example]
) -> None:
    """Take the fastest path that works on every worker. The trainer is told what was left out."""
    model, group = trainer.model, trainer.group
    library.enabled = wanted is not False
    paths, notes = ({}, []) if wanted is False else _fast_paths(trainer, wanted, cuda_kernels)
    trainer.notes += dict.fromkeys(chain(*group.gather(notes)))
    offered = group.gather(list(paths))
    if not (paths := {n: on for n, on in paths.items() if all(n in each for each in offered)}):
        return
    _slow_down(model)
    check = SelfCheck(trainer, trial)
    for name, switch_on in paths.items():
        if not (fault := next(filter(None, group.gather(check.fault_of(switch_on))), None)):
            trainer.fast_path = name
            break
        trainer.warnings.append(f"Going on without {name}, which failed on a trial batch: {fault}")
        _slow_down(model)
    if model.layout != "tight":  # a later batch may need another graph, and that may fail too
        torch._dynamo.config.suppress_errors = True
        import_module("torch._functorch.config").force_non_lazy_backward_lowering = True  # type: ignore[attr-defined]


def _fast_paths(
    trainer: Trainer, wanted: bool | None, cuda_kernels: bool
) -> tuple[FastPaths, list[str]]:
    model, settings = trainer.model, trainer.settings
    if model.device.type != "cuda":
        if obstacle := library.obstacle():
            return {}, [f"not using the C kernels, which need a C compiler: {obstacle}"]
        kernels: FastPaths = {"the C kernels": partial(setattr, library, "enabled", True)}
        return kernels if isinstance(model, Transformer) else {}, []
    if not isinstance(model, Transformer) or model.settings.attention != "full":
        return {}, ["not compiling: only the Transformer with full attention is compiled"]
    tokens = settings.steps * settings.batch_tokens // trainer.group.world_size
    if wanted is None and not cuda_kernels and model.flops(tokens, tokens, 30) < FLOPS_THAT_REPAY:
        return {}, ["not compiling a run too short to repay it; compute.compile=true insists"]
    paths: FastPaths = {"torch.compile": partial(compile_layers, model)}
    if not cuda_kernels:
        return paths, []
    if obstacle := _obstacle_to_flash(model, trainer.dtype):
        return paths, [f"not using compute.cuda_kernels: {obstacle}"]
    with_kernels = partial(compile_layers, model, fixed=True, mode="reduce-overhead")
    return {"compute.cuda_kernels": with_kernels, **paths}, []


def _slow_down(model: Network) -> None:
    """Back to the plain path."""
    library.enabled = False
    if isinstance(model, Transformer) and model.layout != "tight":
        model.layout, model.chunk_loss = "tight", loss_and_gradient
        for layer in model.modules():
            layer._compiled_call_impl = None
        torch.compiler.reset()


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
    compiled = torch.compile(loss_and_gradient, **options)

    def chunk_loss(logits: Tensor, gold: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        for each in (logits, gold):  # the rows alone: a known vocabulary allows wider loads
            torch._dynamo.maybe_mark_dynamic(each, 0)
        return compiled(logits, gold, *rest)

    model.chunk_loss = chunk_loss


def uncompiled(model: Network) -> AbstractContextManager[object]:
    """For validation, whose other shapes and caches would be compiled to no gain."""
    return nullcontext() if model.layout == "tight" else torch.compiler.set_stance("force_eager")


def _obstacle_to_flash(model: Transformer, dtype: torch.dtype) -> str | None:
    d_k, d_v = model.settings.head_widths
    if dtype == torch.float32 or torch.cuda.get_device_capability(model.device)[0] < 8:
        return "flash attention needs half precision on an Ampere card or later"
    if model.settings.attention_dropout:
        return "flash attention on packed sentences has no model.attention_dropout"
    if d_k != d_v or d_k % 8 or d_k > 256:
        return "flash attention needs d_k equal to d_v, a multiple of 8 up to 256"
    return None
