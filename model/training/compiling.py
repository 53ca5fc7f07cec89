"""The fast paths of training: our C kernels on a CPU, and `torch.compile` on a GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from importlib import import_module
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..kernels import library
from ..network.base import Network, not_compiled
from ..network.layers import DecoderLayer, EncoderLayer
from ..network.transformer import Transformer
from ..tokens import Example
from .self_check import SelfCheck
from .trainer import Trainer

# Compiling for a GPU takes a minute or two and saves perhaps a third, so it pays from a few minutes
# of a fast card's work. Both figures are estimates.
FLOPS_THAT_REPAY = 3e16
TYPICAL_LENGTH = 30  # tokens in a sentence
C_KERNELS = "the C kernels"
FastPaths = dict[str, Callable[[], None]]  # by name, what switches each on; the fastest first


def speed_up(
    trainer: Trainer, wanted: bool | None, cuda_kernels: bool, trial: Sequence[Example]
) -> None:
    """Switch on the fastest path that passes its self-check on every worker.

    `wanted` is `compute.compile`. What was left out goes into the trainer's notes and warnings.
    """
    model = trainer.model
    paths = _shared_fast_paths(trainer, wanted, cuda_kernels)
    if not paths:
        return
    _use_plain_path(model)
    check = SelfCheck(trainer, trial)
    for name, switch_on in paths.items():
        faults = [fault for fault in trainer.group.gather(check.fault_of(switch_on)) if fault]
        if not faults:
            trainer.fast_path = name
            break
        warning = f"Going on without {name}, which failed on a trial batch: {faults[0]}"
        trainer.warnings.append(warning)
        _use_plain_path(model)
    if model.layout != "tight":  # A later batch may need another graph, and that may fail too.
        torch._dynamo.config.suppress_errors = True
        import_module("torch._functorch.config").force_non_lazy_backward_lowering = True  # type: ignore[attr-defined]


def will_use_c_kernels(model: Network, device: torch.device, wanted: bool | None) -> bool:
    """Return whether `speed_up` will try the C kernels for a network that is not sharded."""
    suits = device.type == "cpu" and isinstance(model, Transformer) and wanted is not False
    return suits and library.obstacle() is None


def _shared_fast_paths(trainer: Trainer, wanted: bool | None, cuda_kernels: bool) -> FastPaths:
    """Return the fast paths that all workers have, and note on the trainer why others lack."""
    if not trainer.parallelism.allows_fast_paths:
        if wanted or cuda_kernels:
            trainer.notes.append("not compiling: a sharded model runs on plain PyTorch")
        wanted = False
    library.enabled = wanted is not False
    paths, notes = ({}, []) if wanted is False else _fast_paths(trainer, wanted, cuda_kernels)
    trainer.notes += dict.fromkeys(chain(*trainer.group.gather(notes)))
    shared = set.intersection(*trainer.group.gather(set(paths)))
    return {name: switch_on for name, switch_on in paths.items() if name in shared}


def _fast_paths(
    trainer: Trainer, wanted: bool | None, cuda_kernels: bool
) -> tuple[FastPaths, list[str]]:
    """Return the fast paths that suit this worker, and notes on why others do not."""
    model = trainer.model
    if model.device.type != "cuda":
        if obstacle := library.obstacle():
            return {}, [f"not using the C kernels, which need a C compiler: {obstacle}"]
        kernels: FastPaths = {C_KERNELS: partial(setattr, library, "enabled", True)}
        return kernels if isinstance(model, Transformer) else {}, []
    if not isinstance(model, Transformer) or model.settings.attention != "full":
        return {}, ["not compiling: only the Transformer with full attention is compiled"]
    tokens = trainer.settings.steps * trainer.settings.batch_tokens // trainer.group.world_size
    is_short = model.flops(tokens, tokens, TYPICAL_LENGTH) < FLOPS_THAT_REPAY
    if wanted is None and not cuda_kernels and is_short:
        return {}, ["not compiling a run too short to repay it; compute.compile=true insists"]
    paths: FastPaths = {"torch.compile": partial(compile_layers, model)}
    if not cuda_kernels:
        return paths, []
    if obstacle := _obstacle_to_flash(model, trainer.dtype):
        return paths, [f"not using compute.cuda_kernels: {obstacle}"]
    with_kernels = partial(compile_layers, model, fixed=True, mode="reduce-overhead")
    return {"compute.cuda_kernels": with_kernels, **paths}, []


def _use_plain_path(model: Network) -> None:
    """Switch off the C kernels, and undo any compiling of the model."""
    library.enabled = False
    if isinstance(model, Transformer) and model.layout != "tight":
        model.layout = "tight"
        model.compiled = not_compiled
        for layer in model.modules():
            layer._compiled_call_impl = None
        torch.compiler.reset()


def compile_layers(model: Transformer, fixed: bool = False, **options: Any) -> None:
    """Compile one graph for each kind of layer and one for the loss, whatever a batch's sizes.

    Compiled whole, the model would take several times as long to start, and would hand over all its
    gradients at the end, too late to sum them during the backward pass.
    """
    from torch.fx.experimental import _config

    _config.use_duck_shape = False  # Sizes that are equal by chance are not tied.
    if fixed:  # This module must not be imported for the first time while tracing.
        import_module("torch.nn.attention.varlen")
    model.layout = "fixed" if fixed else "uniform"
    for layer in model.modules():
        if isinstance(layer, EncoderLayer | DecoderLayer):
            layer.compile(dynamic=True, **options)
    options.pop("mode", None)  # The loss sees only real tokens, so its sizes are never fixed.
    model.compiled = cache(partial(_compile_loss, **options))


def _compile_loss(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function of logits and gold tokens, for any number of rows."""
    compiled = torch.compile(function, **options)

    def call(logits: Tensor, gold: Tensor, *rest: Any) -> Any:
        """Mark only the rows as dynamic, since a known vocabulary size allows wider loads."""
        torch._dynamo.maybe_mark_dynamic(logits, 0)
        torch._dynamo.maybe_mark_dynamic(gold, 0)
        return compiled(logits, gold, *rest)

    return call


def uncompiled(model: Network) -> AbstractContextManager[object]:
    """Return a context in which a compiled model runs eagerly.

    Validation uses it, since its other shapes and its caches would be compiled to no gain.
    """
    return nullcontext() if model.layout == "tight" else torch.compiler.set_stance("force_eager")


def _obstacle_to_flash(model: Transformer, dtype: torch.dtype) -> str | None:
    """Return the reason why flash attention cannot serve this model, or None if it can."""
    d_k, d_v = model.settings.head_widths
    if dtype == torch.float32 or torch.cuda.get_device_capability(model.device)[0] < 8:
        return "flash attention needs half precision on an Ampere card or later"
    if model.settings.attention_dropout:
        return "flash attention on packed sentences has no model.attention_dropout"
    if d_k != d_v or d_k % 8 or d_k > 256:
        return "flash attention needs d_k equal to d_v, a multiple of 8 up to 256"
    return None
