"""The optimisers and the learning rate (section 5.3)."""

import math
from collections import defaultdict
from typing import cast

import torch
from torch import Tensor, nn

from ..settings import TrainSettings

FINAL_RATE = 0.05  # of the peak, at the end of a linear or cosine decay
BETA_1, BETA_2, EPSILON = 0.9, 0.98, 1e-9
MUON_MOMENTUM = 0.95


def learning_rate(step: int, settings: TrainSettings, d_model: int) -> float:
    """The rate of update `step`, counted from 1. With the defaults, this is equation 3."""
    warmup = settings.warmup_steps
    peak: float = settings.learning_rate or (d_model * warmup) ** -0.5
    if step <= warmup:
        return peak * step / warmup
    if settings.schedule == "inverse_sqrt":
        return peak * math.sqrt(warmup / step)
    done = min(1.0, (step - warmup) / max(1, (settings.decay_steps or settings.steps) - warmup))
    left = 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return peak * (FINAL_RATE + (1 - FINAL_RATE) * left)


class Optimizer:
    """Adam, or Muon for the layers' matrices and Adam for the rest.

    Its state is plain tensors by parameter name, so a checkpoint needs no pickle and holds for any
    number of workers.
    """

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.weight_decay = settings.weight_decay
        self.state: dict[str, Tensor] = {}
        self.adam: dict[bool, list[str]] = defaultdict(list)  # by whether they decay
        self.muon: dict[torch.Size, list[str]] = defaultdict(list)  # by shape
        embeddings = _weights_of(model, nn.Embedding)  # which a user's output layer may share
        matrices = _weights_of(model, nn.Linear, nn.Conv1d, nn.RNNBase) - embeddings
        for name, parameter in self.parameters.items():
            self.state[f"{name}/momentum"] = parameter.new_zeros(parameter.shape)
            if settings.optimizer == "muon" and parameter in matrices:
                self.muon[parameter.shape].append(name)
            else:
                self.adam[parameter.ndim > 1].append(name)
                self.state[f"{name}/variance"] = parameter.new_zeros(parameter.shape)
                self.state[f"{name}/updates"] = parameter.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for decays, names in self.adam.items():
            self._adam(names, rate, self.weight_decay * decays)
        for names in self.muon.values():
            self._muon(names, rate)

    def _adam(self, names: list[str], rate: float, decay: float) -> None:
        """The fused kernel of `torch.optim.AdamW`."""
        weights, gradients, momenta, variances, updates = self._lists(names, "variance", "updates")
        torch._foreach_add_(updates, 1)
        torch._fused_adamw_(
            *(weights, gradients, momenta, variances, [], updates),
            lr=rate,
            beta1=BETA_1,
            beta2=BETA_2,
            weight_decay=decay,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def _muon(self, names: list[str], rate: float) -> None:
        """Nesterov momentum, made nearly orthogonal (Jordan et al. 2024).

        The update is scaled to the size of Adam's (Liu et al. 2025), so one rate serves both.
        `torch.optim.Muon` takes one matrix at a time in bf16, which is slow on most CPUs.
        """
        weights, gradients, momenta = self._lists(names)
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM))
        update = orthogonalize(ahead.flatten(2))  # a convolution is a matrix over its whole window
        size = 0.2 * math.sqrt(max(update.shape[1:]))
        torch._foreach_mul_(weights, 1 - rate * self.weight_decay)
        torch._foreach_add_(weights, list(update.view_as(ahead)), alpha=-rate * size)

    def _lists(self, names: list[str], *kinds: str) -> list[list[Tensor]]:
        weights: list[Tensor] = [self.parameters[name] for name in names]
        gradients = [cast(Tensor, weight.grad) for weight in weights]
        states = [[self.state[f"{name}/{kind}"] for name in names] for kind in ("momentum", *kinds)]
        return [weights, gradients, *states]


def _weights_of(model: nn.Module, *kinds: type[nn.Module]) -> set[Tensor]:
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
