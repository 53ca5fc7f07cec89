"""Computing in another dtype than the weights have, without holding a converted copy of them.

A checkpoint's large matrices stay as they are in its files, often in bf16. Each is converted a few
rows at a time while it is multiplied, and once more in the backward pass. All other tensors are
small, and become fp32. The experts of a mixture alone compute in their own dtype.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ...libraries import library
from ...safetensors_format import NamedTensors
from .checkpoint import CheckpointConfig
from .library import config_from, meta_model

HALF_PRECISION = (torch.bfloat16, torch.float16)
# So many weights are converted at once. On a CPU they then stay in its cache.
CPU_BLOCK = 1 << 20
GPU_BLOCK = 1 << 26
Conv1D: Any = library("transformers.pytorch_utils").Conv1D  # GPT-2's linear layer, transposed

# From the tensor that stores a matrix and a dtype, to consecutive blocks of the matrix's rows.
Expand = Callable[[Tensor, torch.dtype], Iterable[Tensor]]


def in_own_dtype(checkpoint: CheckpointConfig, tensors: NamedTensors) -> NamedTensors:
    """Yield the tensors with the floating-point ones in the dtype of a checkpoint's config.

    Those that its architecture needs in fp32, such as the biases of some routers, are in that.
    """
    dtype = getattr(torch, checkpoint.config.get("dtype") or "float32")
    module = meta_model(checkpoint.head, config_from(checkpoint.config))
    sensitive_parts = module._keep_in_fp32_modules_strict or ()
    for name, values in tensors:
        tensor = torch.as_tensor(values)
        if not tensor.is_floating_point():
            yield name, tensor
        elif any(part in name for part in sensitive_parts):
            yield name, tensor.float()
        else:
            yield name, tensor.to(dtype)


def product_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype in which matrices are multiplied: autocast's if that is on, or else fp32."""
    if torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return torch.float32


class _FrozenProduct(torch.autograd.Function):
    """A product with a frozen matrix, which saves only that matrix's stored form for backward."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, stored: Tensor, expand: Expand) -> Tensor:
        """Multiply the inputs by the transpose of the matrix, in the dtype of the inputs."""
        context.save_for_backward(stored)
        context.expand = expand
        parts = [F.linear(inputs, rows) for rows in expand(stored, inputs.dtype)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """Return the gradient of the inputs. The shares of several blocks are summed in fp32."""
        (stored,) = context.saved_tensors
        total = None
        start = 0
        for rows in context.expand(stored, gradient.dtype):
            share = gradient[..., start : start + len(rows)] @ rows
            total = share if total is None else total.float().add_(share)
            start += len(rows)
        assert total is not None
        return total.to(gradient.dtype), None, None


def frozen_linear(inputs: Tensor, stored: Tensor, expand: Expand, bias: Tensor | None) -> Tensor:
    """Apply a linear layer whose frozen matrix (outputs, inputs) `expand` makes from `stored`."""
    dtype = product_dtype(inputs.device)
    product: Tensor = _FrozenProduct.apply(inputs.to(dtype), stored, expand)  # type: ignore[no-untyped-call]
    return product if bias is None else product + bias.to(dtype)


def _converted_rows(matrix: Tensor, dtype: torch.dtype) -> Iterator[Tensor]:
    """Yield a matrix in a dtype, one block of rows at a time. Each block overwrites the last.

    With new memory for each, small products between them would keep the heap from reusing any.
    """
    block = CPU_BLOCK if matrix.is_cpu else GPU_BLOCK
    blocks = matrix.split(max(1, block // matrix.shape[1]))  # type: ignore[no-untyped-call]
    converted = torch.empty_like(blocks[0], dtype=dtype)
    for rows in blocks:
        yield converted[: len(rows)].copy_(rows)


def _linear(inputs: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a linear layer in the dtype of products, whichever dtype its matrix has."""
    dtype = product_dtype(inputs.device)
    if matrix.dtype == dtype:
        return F.linear(inputs.to(dtype), matrix, bias)
    # Training holds a matrix in fp32. Before that, it gives the same bits as if it were frozen.
    if matrix.requires_grad and (matrix.dtype == torch.float32 or torch.is_grad_enabled()):
        return F.linear(inputs.to(dtype), matrix.float(), bias)
    return frozen_linear(inputs, matrix, _converted_rows, bias)


class ConvertingLinear(nn.Linear):
    """A linear layer that converts its matrix to the dtype of products as it multiplies."""

    def forward(self, input: Tensor) -> Tensor:
        """Return the layer's output."""
        return _linear(input, self.weight, self.bias)


class ConvertingConv1D(Conv1D):  # type: ignore[misc]
    """GPT-2's linear layer, which converts its matrix to the dtype of products as it multiplies."""

    def forward(self, input: Tensor) -> Tensor:
        """Return the layer's output."""
        return _linear(input, self.weight.T, self.bias)


# The kinds of linear layer that do nothing else, by the names of their classes.
CONVERTING = {
    "Linear": ConvertingLinear,
    "FalconLinear": ConvertingLinear,
    "Conv1D": ConvertingConv1D,
}
# Mamba and MobileBERT multiply by these layers' small matrices themselves.
READ_DIRECTLY = (".dt_proj", ".predictions.dense")


class Fp32Arithmetic:
    """The changes that make a model compute in fp32, or under autocast, on weights of any dtype.

    They are made to the model in place, and `undo` takes them back.
    """

    def __init__(self, module: Any) -> None:
        self.classes: list[tuple[nn.Module, type[nn.Module]]] = []
        self.dtypes: list[tuple[Tensor, torch.dtype]] = []
        self.hooks: list[RemovableHandle] = []
        tokens = len(module.get_input_embeddings().weight)
        for name, layer in module.named_modules():
            tensors = dict(layer.named_parameters(recurse=False))
            tensors |= layer.named_buffers(recurse=False)
            is_table = isinstance(layer, nn.Embedding) and "position" not in name
            if type(layer).__name__ in CONVERTING and not name.endswith(READ_DIRECTLY):
                self.classes.append((layer, type(layer)))
                layer.__class__ = CONVERTING[type(layer).__name__]
                del tensors["weight"]
            elif is_table and len(layer.weight) > tokens / 2:
                self.hooks.append(layer.register_forward_hook(_output_in_fp32))
                del tensors["weight"]
            elif hasattr(layer, "_apply_gate"):  # The library gives this to a mixture's experts.
                self.hooks.append(layer.register_forward_pre_hook(_input_as_experts))
                self.hooks.append(layer.register_forward_hook(_output_in_fp32))
                tensors.clear()
            self._widen(tensors.values())

    def _widen(self, tensors: Iterable[Tensor]) -> None:
        """Turn those of the tensors that are in half precision into fp32, in place."""
        for tensor in tensors:
            if tensor.dtype in HALF_PRECISION:
                self.dtypes.append((tensor, tensor.dtype))
                tensor.data = tensor.data.float()

    def undo(self) -> None:
        """Make the model compute in the dtype of its weights again."""
        for layer, own_class in self.classes:
            layer.__class__ = own_class
        for tensor, dtype in self.dtypes:
            tensor.data = tensor.data.to(dtype)
        for hook in self.hooks:
            hook.remove()


def _input_as_experts(experts: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Return the inputs of a mixture's experts, with the hidden states in their matrices' dtype."""
    matrices = next(weight for weight in experts.parameters() if weight.ndim == 3)
    return (inputs[0].to(matrices.dtype), *inputs[1:]) if inputs else inputs


def _output_in_fp32(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
    """Return a layer's output in fp32."""
    return output.float()
