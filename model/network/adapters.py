"""LoRA (Hu et al. 2021) for any PyTorch module, by `torch.nn.utils.parametrize`.

An adapter stands in for a weight and not for a layer. So it works however a user's module uses
that weight: in a convolution, in an LSTM, or tied to another.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..settings import LoraSettings
from ..weights import ComputedWeights

HEAD = "head."  # how the names of a classifier's own weights begin
# The name in a state dict of an adapter's tensor, such as `w_q.parametrizations.weight.0.lora_a`.
ADAPTER_TENSOR = re.compile(r"(.*)parametrizations\.(\w+)\.0\.(lora_a|lora_b|new_rows)")


class LowRankUpdate(nn.Module):
    """An adapter that adds the product of two thin matrices to a weight. It starts at zero."""

    def __init__(self, weight: Tensor, settings: LoraSettings) -> None:
        super().__init__()
        outputs, inputs = weight.flatten(1).shape
        bound = 1 / math.sqrt(inputs)  # as `nn.Linear` starts
        self.lora_a = nn.Parameter(weight.new_empty(settings.rank, inputs).uniform_(-bound, bound))
        self.lora_b = nn.Parameter(weight.new_zeros(outputs, settings.rank))
        self.scale = scale_of(settings)

    def forward(self, weight: Tensor) -> Tensor:
        """Return the frozen weight plus the update."""
        return weight + (self.lora_b @ self.lora_a * self.scale).view_as(weight)


class NewRows(nn.Module):
    """An adapter that trains only the last rows of a table: those of the tokens that are new."""

    def __init__(self, table: Tensor, known_rows: int) -> None:
        super().__init__()
        self.new_rows = nn.Parameter(table.detach()[known_rows:].clone())

    def forward(self, table: Tensor) -> Tensor:
        """Return the table's frozen rows, followed by the trained ones."""
        return torch.cat([table[: -len(self.new_rows)], self.new_rows])


def scale_of(settings: LoraSettings) -> float:
    """Return the factor by which LoRA multiplies the product of an adapter's two matrices."""
    return (settings.alpha or 2 * settings.rank) / settings.rank


def add_adapters(
    network: nn.Module, settings: LoraSettings, parent_shapes: Mapping[str, torch.Size]
) -> set[str]:
    """Freeze what a network has inherited, and add adapters to its matrices and its new tokens.

    `parent_shapes` names the inherited weights. The others, and a classifier's head, are trained in
    full. A weight that is frozen already gets no adapter. The result names the entries of the
    state dict that stay the parent's, and that a checkpoint therefore leaves out.
    """
    embeddings = _embeddings(network)
    unchanged = set()
    for weight, names in _names_by_weight(network).items():
        parent_shape = parent_shapes.get(names[0])
        # A weight behind the user's own parametrization, such as weight norm, can take no other.
        if parent_shape is None or names[0].startswith(HEAD) or "parametrizations." in names[0]:
            continue
        adapter: nn.Module | None = None
        if weight.shape != parent_shape:
            if not weight.requires_grad or weight.shape[1:] != parent_shape[1:]:
                continue
            adapter = NewRows(weight, known_rows=parent_shape[0])
        elif weight.requires_grad and weight.ndim > 1 and weight not in embeddings:
            adapter = LowRankUpdate(weight, settings)
        weight.requires_grad_(False)
        for name in names:
            unchanged.add(_attach(adapter, network, name) if adapter else name)
    return unchanged


def merged_weights(
    parent: Mapping[str, Tensor], checkpoint: Mapping[str, Tensor], settings: LoraSettings
) -> ComputedWeights:
    """Return a whole model's weights: the parent's, changed by a checkpoint of `add_adapters`."""
    makers: dict[str, Callable[[], Tensor]] = {
        name: partial(parent.__getitem__, name) for name in parent if not name.startswith(HEAD)
    }
    for stored_name in checkpoint:
        match = ADAPTER_TENSOR.fullmatch(stored_name)
        if match is None:
            makers[stored_name] = partial(checkpoint.__getitem__, stored_name)
        else:
            name = match[1] + match[2]
            adapter = stored_name.removesuffix(match[3])
            makers[name] = partial(_merged_weight, parent, name, checkpoint, adapter, settings)
    return ComputedWeights(makers)


def _merged_weight(
    parent: Mapping[str, Tensor],
    name: str,
    checkpoint: Mapping[str, Tensor],
    adapter: str,
    settings: LoraSettings,
) -> Tensor:
    """Return a weight of the parent, changed by the tensors whose names begin with `adapter`."""
    weight = parent[name]
    if f"{adapter}new_rows" in checkpoint:
        return torch.cat([weight, checkpoint[f"{adapter}new_rows"]])
    update = checkpoint[f"{adapter}lora_b"] @ checkpoint[f"{adapter}lora_a"] * scale_of(settings)
    return weight + update.view_as(weight)


def _attach(adapter: nn.Module, network: nn.Module, name: str) -> str:
    """Put an adapter on the weight with this name, and return the frozen weight's new name."""
    path, _, attribute = name.rpartition(".")
    module = network.get_submodule(path)
    if not parametrize.is_parametrized(module, attribute):  # A module may have several names.
        parametrize.register_parametrization(module, attribute, adapter)
    return f"{name.removesuffix(attribute)}parametrizations.{attribute}.original"


def _names_by_weight(network: nn.Module) -> dict[nn.Parameter, list[str]]:
    """Return each parameter with its names. One that is tied has several."""
    names: dict[nn.Parameter, list[str]] = {}
    for name, weight in network.named_parameters(remove_duplicate=False):
        names.setdefault(weight, []).append(name)
    return names


def _embeddings(network: nn.Module) -> set[nn.Parameter]:
    """Return the parameters of the network's tables of tokens and of positions."""
    return {
        weight
        for name, module in network.named_modules()
        if name == "embedding" or isinstance(module, nn.Embedding)
        for weight in module.parameters()
    }
