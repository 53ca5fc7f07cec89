"""A GPU that is really the CPU, so that our CUDA branches run with real values and no card.

A tensor is on it if its storage has been marked. Python is then told that it is a CUDA tensor. An
operator that mixes it with a CPU tensor fails, as it would on a card, and each time that the host
would have to wait for the card is noted. This shows nothing of speed, memory, streams or kernels.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from attnflow.model.training import hardware

GPU = torch.device("cuda:0")
INDEXING = {"index", "index_put_", "index_put", "_index_put_impl_"}  # take indices from the host
NEED_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
QUESTIONS = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}


def tensors_in(*things):
    return [leaf for leaf in tree_leaves(things) if isinstance(leaf, Tensor)]


def has(mark, *things):
    return any(hasattr(tensor.untyped_storage(), mark) for tensor in tensors_in(things))


def marked(mark, thing):
    for tensor in tensors_in(thing):
        setattr(tensor.untyped_storage(), mark, True)
    return thing


class Card(TorchDispatchMode):
    """Below autograd, it sees the backward pass and the optimiser too."""

    def __init__(self):
        super().__init__()
        self.waits, self.owns_new_tensors = [], False

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        operands, name = tensors_in(arguments, options), operator.overloadpacket.__name__
        result = operator(*arguments, **options or {})
        if not (has("on_gpu", operands) if operands else self.owns_new_tensors):
            return result
        strays = [each for each in operands if each.ndim and not has("on_gpu", each)]
        if strays and name not in {"copy_", *INDEXING}:
            raise RuntimeError(f"{name} got a CPU tensor of shape {tuple(strays[0].shape)}")
        if name in INDEXING:
            needs_values = any(index.dtype == torch.bool for index in tensors_in(arguments[1]))
        else:
            needs_values = not NEED_VALUES.isdisjoint(operator.tags)
        if strays or needs_values:
            self.waits.append(name)
        return result if operator._schema.is_mutable else marked("on_gpu", result)


class Driver(TorchFunctionMode):
    """Above autograd, it answers where a tensor is, and moves it."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, on_gpu = dict(options or {}), has("on_gpu", arguments)
        if function in QUESTIONS and on_gpu:
            return QUESTIONS[function]
        if function is Tensor.pin_memory:
            return marked("pinned", arguments[0].clone())
        if function is Tensor.cpu:
            return self.move(arguments[0], "cpu")
        if function is Tensor.to:
            return self.move(*arguments, **options)
        if function is Tensor.numpy and on_gpu:
            raise TypeError("a GPU's tensor cannot become an array")
        if device := options.get("device"):
            on_gpu, options["device"] = torch.device(device).type == "cuda", "cpu"
        from_values = function in (torch.tensor, torch.as_tensor, Tensor.new_tensor)
        if on_gpu and (from_values or function is Tensor.tolist):
            self.card.waits.append(function.__name__)
        with mock.patch.object(self.card, "owns_new_tensors", on_gpu):
            result = function(*arguments, **options)
        return marked("on_gpu", result) if on_gpu and (device or from_values) else result

    def move(self, tensor, *how, copy=False, **options):
        if like := tensors_in(how):
            how = GPU if has("on_gpu", like) else "cpu", like[0].dtype
        device, dtype, queued, order = torch._C._nn._parse_to(*how, **options)
        was = has("on_gpu", tensor)
        crosses = device is not None and was != (device.type == "cuda")
        order = order or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=order)
        if crosses and not (queued and (was or has("pinned", tensor))):
            self.card.waits.append("copy")
        if crosses and was:
            del result.untyped_storage().on_gpu
        return marked("on_gpu", result) if crosses and not was else result


@contextmanager
def pretend_gpu(generation=9):
    """Within this block there is a card of that compute capability. It has `waits`."""

    def for_the_cpu(function):
        return lambda _, *arguments, **options: function("cpu", *arguments, **options)

    stream = SimpleNamespace(record_event=lambda: SimpleNamespace(synchronize=lambda: None))
    answers = {
        "is_available": True,
        "is_bf16_supported": generation >= 8,
        "get_device_capability": (generation, 0),
        "get_device_name": "a pretend GPU",
        "mem_get_info": (16e9, 16e9),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "current_stream": stream,
        "get_rng_state": None,
        "set_rng_state": None,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, return_value=answer))
        for name in ("autocast", "is_autocast_enabled", "get_autocast_dtype"):
            stack.enter_context(mock.patch.object(torch, name, for_the_cpu(getattr(torch, name))))
        stack.enter_context(mock.patch.object(hardware, "peak_flops", return_value=1e14))
        card = stack.enter_context(Card())
        stack.enter_context(Driver(card))
        yield card
