"""Building a network from its settings, and from the user's file if they name one."""

import sys
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from ...network.attention import FullAttention
from ...network.base import Attention, Network
from ...network.custom import CustomNetwork
from ...network.efficient import KINDS
from ...network.families import DecoderOnly, EncoderOnly, SequenceClassifier
from ...network.transformer import Transformer
from ...settings import ModelSettings


def new_network(
    settings: ModelSettings, vocab_size: int, labels: int = 0, code: bytes = b""
) -> Network:
    """Build a network with random weights. `code` is that of `settings.code_file`, and is run."""
    if settings.network:
        module = _load(settings.network, code)(vocab_size, **settings.network_options or {})
        return CustomNetwork(settings, vocab_size, module)
    attention = partial(_new_attention, settings, code)
    if labels:
        return SequenceClassifier(settings, vocab_size, attention, labels)
    if not settings.decoder_layers:
        return EncoderOnly(settings, vocab_size, attention)
    if not settings.encoder_layers:
        return DecoderOnly(settings, vocab_size, attention)
    return Transformer(settings, vocab_size, attention)


def _new_attention(settings: ModelSettings, code: bytes, causal: bool) -> Attention:
    """Build one self-attention of the chosen kind, or a full one if that cannot be causal."""
    kind = _load(settings.attention, code) if settings.code_file else KINDS.get(settings.attention)
    if kind is None or (causal and not getattr(kind, "supports_causal", True)):
        return FullAttention(settings.attention_dropout)
    sizes = settings.heads, settings.head_widths[0], settings.max_length
    attention: Attention = kind(*sizes, **settings.attention_options or {})
    return attention


@cache
def _load(reference: str, code: bytes) -> Any:
    """Run the code of a user's file, and return the class that `file.py:Class` names in it."""
    file, _, name = reference.rpartition(":")
    module = ModuleType(f"attnflow_user_{Path(file).stem}")
    sys.modules[module.__name__] = module  # A dataclass looks for it there.
    try:
        with torch.device("cpu"):  # The file's own tensors outlast a network on the meta device.
            exec(compile(code, file, "exec"), vars(module))
    finally:  # With no module to import, Ray sends the class itself to a worker.
        del sys.modules[module.__name__]
    named = vars(module).get(name)
    if not (isinstance(named, type) and issubclass(named, nn.Module)):
        raise ValueError(f"{Path(file).name} defines no torch.nn.Module called {name}")
    return named
