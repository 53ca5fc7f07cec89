"""The optimisers and the learning rate (section 5.3)."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from ..settings import TrainSettings

FINAL_RATE = 0.05  # of the peak, at the end of a linear or cosine decay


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


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is made nearly orthogonal (Jordan et al. 2024).

    Updates are scaled to the size of Adam's (Liu et al. 2025), so one rate serves both.
    `torch.optim.Muon` takes one matrix at a time in bf16, which is slow on most CPUs.
    """

    MOMENTUM = 0.95

    def __init__(self, matrices: list[nn.Parameter], weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            for matrix in matrices:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            gradients = [matrix.grad for matrix in matrices]
            momenta = [self.state[matrix]["momentum"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - self.MOMENTUM)
            ahead = torch.stack(torch._foreach_lerp(gradients, momenta, self.MOMENTUM))
            size = 0.2 * math.sqrt(max(matrices[0].shape))
            if group["weight_decay"]:
                torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            torch._foreach_add_(matrices, list(orthogonalize(ahead)), alpha=-rate * size)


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


class Optimizer:
    """Fused Adam, with Muon beside it if asked for. Its state goes by parameter name."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.names = {parameter: name for name, parameter in model.named_parameters()}
        linear = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
        for_muon = [p for p in self.names if settings.optimizer == "muon" and p in set(linear)]
        for_adam = [p for p in self.names if p not in set(for_muon)]
        groups = [
            {"params": [p for p in for_adam if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in for_adam if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-9, fused=True)
        ]
        if for_muon:
            self.parts.append(Muon(for_muon, settings.weight_decay))

    def step(self, rate: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{self.names[parameter]}/{kind}": value
            for part in self.parts
            for parameter, state in part.state.items()
            for kind, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        owners = {
            self.names[parameter]: (part, parameter)
            for part in self.parts
            for group in part.param_groups
            for parameter in group["params"]
        }
        for key, value in tensors.items():
            name, kind = key.split("/")
            part, parameter = owners[name]
            part.state[parameter][kind] = value.to(parameter.device, copy=True)
