"""The C library of the search, and its structs. The C files say what each field holds."""

import ctypes
from ctypes import Structure, c_float, c_int32, c_int64, c_void_p
from pathlib import Path

from ...kernels import library
from ...kernels.library import Rows

FOLDER = Path(__file__).parent
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "swish", "swiglu")  # in the order of the C enum


def is_built() -> bool:
    """Return whether the library can be used here. The first call may compile it."""
    return isinstance(library.load(FOLDER), ctypes.CDLL)


def functions() -> ctypes.CDLL:
    """Return the library. A call of any of its functions releases Python's lock."""
    loaded = library.load(FOLDER)
    assert isinstance(loaded, ctypes.CDLL), loaded
    return loaded


def constant(name: str) -> int:
    """Return a size that the library was compiled with."""
    return c_int64.in_dll(functions(), name).value


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    """Return fields of one type for a struct. Spaces separate their names."""
    return [(name, kind) for name in names.split()]


class Linear(Structure):
    """A linear layer with packed weights."""

    _fields_ = (*_fields(c_void_p, "panels bias scales sums"), *_fields(c_int64, "inputs outputs"))


class Norm(Structure):
    """A LayerNorm, an RMSNorm, or none."""

    _fields_ = (*_fields(c_void_p, "weight bias"), ("epsilon", c_float))


class Heads(Structure):
    """How the attention heads lie in a vector, and the tables of rotary positions."""

    _fields_ = (
        *_fields(c_int64, "side_by_side groups key_size value_size"),
        ("scale", c_float),
        *_fields(c_void_p, "cos sin partners"),
    )


class Sublayer(Structure):
    """An attention or a feed-forward network, with its norm."""

    _fields_ = (("norm", Norm), *_fields(Linear, "first up out"))


class Layer(Structure):
    """A layer of the encoder or of the decoder."""

    _fields_ = (
        *_fields(Sublayer, "self_attention cross_attention feed_forward"),
        ("memory", Linear),
    )


class Stack(Structure):
    """The encoder or the decoder."""

    _fields_ = (("layers", ctypes.POINTER(Layer)), ("depth", c_int64), ("norm", Norm))


class Embedding(Structure):
    """The embeddings of tokens and positions."""

    _fields_ = (*_fields(c_void_p, "tokens positions start"), ("scale", c_float), ("norm", Norm))


class Transformer(Structure):
    """The whole network."""

    _fields_ = (
        *_fields(c_int64, "d_model vocab_size is_pre_norm activation"),
        ("heads", Heads),
        ("embedding", Embedding),
        *_fields(Stack, "encoder decoder"),
        ("transform", Linear),
        ("transform_norm", Norm),
        ("output", Linear),
    )


class Node(Structure):
    """The last token of a hypothesis, with its parent and its scores."""

    _fields_ = (*_fields(c_int32, "token parent"), *_fields(c_float, "score ended"))


class Sentence(Structure):
    """One source's keys and values, and its hypotheses."""

    _fields_ = (
        ("source", c_void_p),
        ("source_length", c_int64),
        *_fields(c_void_p, "memory cache nodes"),
        *_fields(c_int64, "width open position must_end endings"),
        ("leader", c_float),
    )


class Workspace(Structure):
    """The activations of a batch."""

    _fields_ = (
        *_fields(Rows, "x normed hidden second logits"),
        ("spare", c_void_p),
        ("threads", c_int64),
    )


class Rules(Structure):
    """The rules on which tokens may come next."""

    _fields_ = (
        ("eos_id", c_int64),
        ("reserved", c_void_p),
        ("reserved_count", c_int64),
        ("blank", c_void_p),
        ("blank_count", c_int64),
    )
