"""The optimizers and the learning rate (section 5.3)."""

import math
from collections import defaultdict
from typing import cast

import torch
from torch import Tensor, nn

from ..settings import TrainSettings

FINAL_RATE = 0.05  # of the peak, at the end of a linear or cosine decay
BETAS = (0.9, 0.98)
EPSILON = 1e-9
MUON_MOMENTUM = 0.95
# The name in a checkpoint of each tensor that PyTorch's optimizers keep for a parameter.
STORED_NAMES = {"exp_avg": "momentum", "exp_avg_sq": "variance", "step": "updates"}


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
    """

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        for_muon = _layer_matrices(model) if settings.optimizer == "muon" else set()
        for_adam = [parameter for parameter in trained.values() if parameter not in for_muon]
        groups = [
            {"params": [p for p in for_adam if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in for_adam if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)
        self.muon = Muon(settings.weight_decay)
        self.state: dict[str, Tensor] = {}
        for name, parameter in trained.items():
            # PyTorch would make the state at the first step, too late to restore a checkpoint.
            state = {"exp_avg": parameter.new_zeros(parameter.shape)}
            if parameter in for_muon:
                self.muon.add(parameter, momentum=state["exp_avg"])
            else:
                state["exp_avg_sq"] = parameter.new_zeros(parameter.shape)
                state["step"] = parameter.new_zeros((), dtype=torch.float32)
                self.adam.state[parameter] = state
            self.state |= {f"{name}/{STORED_NAMES[key]}": value for key, value in state.items()}

    def step(self, rate: float) -> None:
        """Update the parameters from their gradients, at this learning rate."""
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.adam.step()
        self.muon.step(rate)


class Muon:
    """The Muon optimizer: Nesterov momentum, made nearly orthogonal (Jordan et al. 2024).

    The update is scaled to the size of Adam's (Liu et al. 2025), so one rate serves both.
    `torch.optim.Muon` takes one matrix at a time in bf16, which is slow on most CPUs and gives
    other bits. Here all matrices of one shape are orthogonalized together.
    """

    def __init__(self, weight_decay: float) -> None:
        self.weight_decay = weight_decay
        self.weights: dict[torch.Size, list[Tensor]] = defaultdict(list)
        self.momenta: dict[torch.Size, list[Tensor]] = defaultdict(list)

    def add(self, weight: Tensor, momentum: Tensor) -> None:
        """Optimize one more matrix, and keep its momentum in the given tensor."""
        self.weights[weight.shape].append(weight)
        self.momenta[weight.shape].append(momentum)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Update the matrices from their gradients, at this learning rate."""
        for shape, weights in self.weights.items():
            momenta = self.momenta[shape]
            gradients = [cast(Tensor, weight.grad) for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
            nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM))
            update = orthogonalize(nesterov.flatten(2))  # A convolution's window joins its inputs.
            scale = 0.2 * math.sqrt(max(update.shape[1:]))
            torch._foreach_mul_(weights, 1 - rate * self.weight_decay)
            torch._foreach_add_(weights, list(update.view_as(nesterov)), alpha=-rate * scale)


def _layer_matrices(model: nn.Module) -> set[Tensor]:
    """Return the matrices of the linear, convolutional and recurrent layers, but no embedding."""
    embeddings = _matrices_of(model, nn.Embedding)  # A user's output layer may share these.
    return _matrices_of(model, nn.Linear, nn.Conv1d, nn.RNNBase) - embeddings


def _matrices_of(model: nn.Module, *kinds: type[nn.Module]) -> set[Tensor]:
    """Return the parameters with two or more dimensions in the modules of these classes."""
    modules = (module for module in model.modules() if isinstance(module, kinds))
    return {weight for module in modules for weight in module.parameters() if weight.ndim > 1}


def orthogonalize(x: Tensor) -> Tensor:
    """Bring the singular values of a stack of matrices near 1, by five Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT.contiguous()
    dtype = x.dtype
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    if x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.to(dtype)
