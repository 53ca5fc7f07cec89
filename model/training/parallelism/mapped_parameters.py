"""Building a network in mapped temporary files, so that it need not fit in a worker's memory.

The network's own code runs and draws its random numbers as ever. So its first weights are those of
an unsharded run, even if it is a user's network, of whose initialization we know nothing.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from .... import RunError

SMALLEST_BYTES = 1 << 18  # A smaller tensor is not worth a file.


@contextmanager
def parameters_in_files() -> Iterator[None]:
    """Move each large parameter that a module is given within the block to a temporary file."""

    def on_registration(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        if parameter is not None and _is_worth_a_file(parameter):
            parameter.data = _in_a_file(parameter.data)

    with register_module_parameter_registration_hook(on_registration), _ClonesInFiles():
        yield


class _ClonesInFiles(TorchFunctionMode):
    """A mode that puts large clones in files, since `deepcopy` of a layer registers nothing."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if function is Tensor.clone and not result.requires_grad and _is_worth_a_file(result):
            return _in_a_file(result)
        return result


def _is_worth_a_file(tensor: Tensor) -> bool:
    """Return whether a tensor is a large, ordinary one in the process's own memory."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    if not (is_plain and tensor.is_cpu and tensor.is_floating_point() and tensor.is_contiguous()):
        return False
    is_mapped = not tensor.untyped_storage().resizable()
    return tensor.nbytes >= SMALLEST_BYTES and not is_mapped


def _in_a_file(tensor: Tensor) -> Tensor:
    """Return a copy of a tensor in a file without a name, which lasts as long as that copy."""
    try:
        with tempfile.NamedTemporaryFile(prefix="attnflow-") as file:
            file.write(tensor.view(-1).view(torch.uint8).numpy().data)
            file.flush()
            mapped = torch.from_file(file.name, True, tensor.numel(), dtype=tensor.dtype)
    except OSError as error:
        raise RunError(
            f"Each worker builds a sharded model in {tempfile.gettempdir()}, and could not write "
            f"there: {error.strerror}. Set TMPDIR to a disk with room."
        ) from None
    return mapped.view(tensor.shape)
