"""The optimizers and the learning rate (section 5.3)."""

import math
from collections import defaultdict
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ..network.transformer import Embedding
from ..settings import TrainSettings
from .parallelism.base import Parallelism
from .shards import local

FINAL_RATE = 0.05  # of the peak, at the end of a linear or cosine decay
BETAS = (0.9, 0.98)
EPSILON = 1e-9
MUON_MOMENTUM = 0.95


def learning_rate(step: int, settings: TrainSettings, d_model: int) -> float:
    """Return the learning rate of update `step`, counted from 1. The default is equation 3."""
    warmup = settings.warmup_steps
    peak: float = settings.learning_rate or (d_model * warmup) ** -0.5
    if step <= warmup:
        return peak * step / warmup
    if settings.schedule == "inverse_sqrt":
        return peak * math.sqrt(warmup / step)
    decay_steps = max(1, (settings.decay_steps or settings.steps) - warmup)
    done = min(1.0, (step - warmup) / decay_steps)
    left = 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return peak * (FINAL_RATE + (1 - FINAL_RATE) * left)


class Optimizer:
    """PyTorch's AdamW for all parameters, or Muon for the layers' matrices and AdamW for the rest.

    `state` holds the optimizers' own tensors by parameter name, so a checkpoint needs no pickle and
    suits any number of workers. Copying into those tensors restores the optimizers.
    A sharded parameter's state is sharded alike, and each worker updates the rows that it holds.
    `dtype` is that of the network's matrix products.
    """

    def __init__(
        self, parallelism: Parallelism, settings: TrainSettings, dtype: torch.dtype
    ) -> None:
        model = parallelism.model
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        for_muon = _layer_matrices(model) if settings.optimizer == "muon" else set()
        self.muon = Muon(parallelism, settings.weight_decay, in_bf16=dtype == torch.bfloat16)
        self.state: dict[str, Tensor] = {}
        # Parameters share a group if they have the same weight decay and share of the rate.
        self.adam_groups: dict[tuple[float, float], AdamW] = defaultdict(AdamW)
        scales = _learning_rate_scales(model, settings.embedding_rate_scale)
        for name, parameter in trained.items():
            held = _held_with_gradient(parameter)
            momentum = _zeros_like(parameter)
            self.state[f"{name}/momentum"] = momentum
            if parameter in for_muon:
                self.muon.add(parameter.shape, held, local(momentum))
                continue
            variance = _zeros_like(parameter)
            updates = held.new_zeros((), dtype=torch.float32)
            self.state[f"{name}/variance"] = variance
            self.state[f"{name}/updates"] = updates
            weight_decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            group = self.adam_groups[weight_decay, scales[parameter]]
            group.add(held, local(momentum), local(variance), updates)

    def step(self, rate: float) -> None:
        """Update the parameters from their gradients, at this learning rate."""
        for (weight_decay, scale), group in self.adam_groups.items():
            group.step(rate * scale, weight_decay)
        self.muon.step(rate)


class AdamW:
    """PyTorch's fused AdamW, on a state that is made by the caller.

    This uses the functional form, since `torch.optim.AdamW` imports the whole compiler.
    """

    def __init__(self) -> None:
        self.weights: list[Tensor] = []
        self.momenta: list[Tensor] = []
        self.variances: list[Tensor] = []
        self.update_counts: list[Tensor] = []

    def add(self, weight: Tensor, momentum: Tensor, variance: Tensor, updates: Tensor) -> None:
        """Optimize one more weight, given its two moments and its count of updates."""
        self.weights.append(weight)
        self.momenta.append(momentum)
        self.variances.append(variance)
        self.update_counts.append(updates)

    @torch.no_grad()
    def step(self, rate: float, weight_decay: float) -> None:
        """Update the weights from their gradients, at this learning rate and weight decay."""
        adamw(
            params=self.weights,
            grads=[cast(Tensor, weight.grad) for weight in self.weights],
            exp_avgs=self.momenta,
            exp_avg_sqs=self.variances,
            max_exp_avg_sqs=[],
            state_steps=self.update_counts,
            lr=rate,
            weight_decay=weight_decay,
            beta1=BETAS[0],
            beta2=BETAS[1],
            eps=EPSILON,
            fused=True,
            amsgrad=False,
            maximize=False,
        )


class Muon:
    """The Muon optimizer: Nesterov momentum, made nearly orthogonal (Jordan et al. 2024).

    The update is scaled to the size of Adam's (Liu et al. 2025), so one rate serves both.
    `torch.optim.Muon` takes one matrix at a time in bf16, which is slow on most CPUs and gives
    other bits. Here all matrices of one shape are orthogonalized together.
    """

    def __init__(self, parallelism: Parallelism, weight_decay: float, in_bf16: bool) -> None:
        self.parallelism = parallelism
        self.orthogonalize = partial(orthogonalize, in_bf16=in_bf16)
        self.weight_decay = weight_decay
        self.weights: dict[torch.Size, list[Tensor]] = defaultdict(list)
        self.momenta: dict[torch.Size, list[Tensor]] = defaultdict(list)

    def add(self, shape: torch.Size, weight: Tensor, momentum: Tensor) -> None:
        """Optimize one more matrix of a shape, given the rows held of it and of its momentum."""
        self.weights[shape].append(weight)
        self.momenta[shape].append(momentum)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Update the matrices from their gradients, at this learning rate."""
        for shape, weights in self.weights.items():
            momenta = self.momenta[shape]
            gradients = [cast(Tensor, weight.grad) for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
            nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM))
            held = nesterov.flatten(2)  # A convolution's window joins its inputs.
            update = self.parallelism.on_whole_matrices(self.orthogonalize, held, rows=shape[0])
            scale = 0.2 * math.sqrt(max(shape[0], held.shape[2]))
            torch._foreach_mul_(weights, 1 - rate * self.weight_decay)
            torch._foreach_add_(weights, list(update.view_as(nesterov)), alpha=-rate * scale)


def _held_with_gradient(parameter: Tensor) -> Tensor:
    """Return what this worker holds of a parameter, with the same part of its gradient."""
    held = local(parameter)
    held.grad = local(parameter.grad)
    return held


def _zeros_like(parameter: Tensor) -> Tensor:
    """Return zeros of a parameter's shape and sharding, row by row even if that is transposed."""
    return torch.zeros_like(parameter, memory_format=torch.contiguous_format)


def _learning_rate_scales(model: nn.Module, of_embeddings: float) -> dict[Tensor, float]:
    """Return each parameter's multiple of the learning rate, which its own module may set."""
    scales = {
        parameter: getattr(module, "learning_rate_scale", 1.0)
        for module in model.modules()
        for parameter in module.parameters(recurse=False)
    }
    return scales | dict.fromkeys(_matrices_of(model, Embedding, nn.Embedding), of_embeddings)


def _layer_matrices(model: nn.Module) -> set[Tensor]:
    """Return the matrices of the linear, convolutional and recurrent layers, but no embedding."""
    embeddings = _matrices_of(model, nn.Embedding)  # A user's output layer may share these.
    return _matrices_of(model, nn.Linear, nn.Conv1d, nn.RNNBase) - embeddings


def _matrices_of(model: nn.Module, *kinds: type[nn.Module]) -> set[Tensor]:
    """Return the parameters with two or more dimensions in the modules of these classes."""
    modules = (module for module in model.modules() if isinstance(module, kinds))
    return {weight for module in modules for weight in module.parameters() if weight.ndim > 1}


def orthogonalize(x: Tensor, in_bf16: bool = False) -> Tensor:
    """Bring the singular values of a stack of matrices near 1, by five Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT, in_bf16).mT.contiguous()
    dtype = x.dtype
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    if in_bf16 or (x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.to(dtype)
