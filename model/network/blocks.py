"""Finding a network's blocks: the modules whose weights are read only while they themselves run.

A sharded training gathers the weights of one block at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

LARGEST_SHARE = 1 / 8  # of a network's parameters, above which a block is divided if it can be


def listed_layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the members of the outermost `nn.ModuleList`s, which are a Transformer's layers."""
    if isinstance(module, parametrize.ParametrizationList):
        return
    for child in module.children():
        is_container = isinstance(child, nn.ModuleList | nn.ModuleDict)
        if isinstance(module, nn.ModuleList) and not is_container:
            yield child
        else:
            yield from listed_layers(child)


def observed_blocks(network: nn.Module, exercise: Callable[[], None]) -> list[nn.Module]:
    """Return the blocks of a network of unknown design, by watching `exercise` run it.

    The network's buffers and the random numbers are left as they were.
    """
    watcher = _Watcher()
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    with ExitStack() as hooks, torch.random.fork_rng(devices=[]), torch.no_grad():
        for module in network.modules():
            hooks.enter_context(module.register_forward_pre_hook(watcher.enter, prepend=True))
            hooks.enter_context(module.register_forward_hook(watcher.leave))
        with watcher:
            exercise()
    for name, buffer in buffers.items():
        network.get_buffer(name).copy_(buffer)
    return list(_blocks_within(network, watcher, LARGEST_SHARE * _size(network)))


class _Watcher(TorchFunctionMode):
    """A mode that notes, for each matrix, the modules that were running whenever it was read."""

    def __init__(self) -> None:
        super().__init__()
        self.running: list[nn.Module] = []
        self.readers: dict[Tensor, set[nn.Module]] = {}

    def enter(self, module: nn.Module, inputs: object) -> None:
        """Note that a module's forward pass begins."""
        self.running.append(module)

    def leave(self, module: nn.Module, inputs: object, output: object) -> None:
        """Note that the innermost forward pass has ended."""
        self.running.pop()

    def is_block(self, module: nn.Module) -> bool:
        """Return whether a module's matrices were read, and never outside its forward pass."""
        read = [weight for weight in module.parameters() if weight in self.readers]
        return bool(read) and all(module in self.readers[weight] for weight in read)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):  # A shape reads no value.
            for value in tree_leaves((args, kwargs)):
                if isinstance(value, nn.Parameter) and value.ndim > 1:
                    running = set(self.running)
                    self.readers[value] = self.readers.get(value, running) & running
        return result


def _blocks_within(module: nn.Module, watcher: _Watcher, largest: float) -> Iterator[nn.Module]:
    """Yield the outermost blocks inside a module that are small enough, or cannot be divided."""
    for name, child in module.named_children():
        if name == "parametrizations" and parametrize.is_parametrized(module):
            continue
        inner = list(_blocks_within(child, watcher, largest))
        if watcher.is_block(child) and (_size(child) <= largest or not inner):
            yield child
        else:
            yield from inner


def _size(module: nn.Module) -> int:
    """Return the number of a module's parameters."""
    return sum(weight.numel() for weight in module.parameters())
