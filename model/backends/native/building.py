"""From settings, and the user's file if they name one, to a network."""

import sys
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from ...network.attention import FullAttention
from ...network.base import Attention, Network
from ...network.custom import CustomNetwork
from ...network.efficient import KINDS
from ...network.families import DecoderOnly, EncoderOnly, SequenceClassifier
from ...network.transformer import Transformer
from ...settings import ModelSettings
from ..transformers.network import PretrainedNetwork


def new_network(
    settings: ModelSettings, vocab_size: int, labels: int = 0, code: bytes = b""
) -> Network:
    """`code` is the content of `settings.code_file`, and is run; or a checkpoint's definition."""
    if settings.is_pretrained:
        return PretrainedNetwork(settings, vocab_size, labels, code)
    if settings.network:
        module = _load(settings.network, code)(vocab_size, **settings.network_options or {})
        return CustomNetwork(settings, vocab_size, module)
    attention = partial(_new_attention, settings, code)
    if labels:
        return SequenceClassifier(settings, vocab_size, attention, labels)
    one_stack = EncoderOnly if settings.encoder_layers else DecoderOnly
    family = Transformer if settings.encoder_layers and settings.decoder_layers else one_stack
    return family(settings, vocab_size, attention)


def _new_attention(settings: ModelSettings, code: bytes, causal: bool) -> Attention:
    kind = _load(settings.attention, code) if settings.code_file else KINDS.get(settings.attention)
    if kind is None or (causal and not getattr(kind, "supports_causal", True)):
        return FullAttention(settings.attention_dropout)
    sizes = settings.heads, settings.head_widths[0], settings.max_length
    attention: Attention = kind(*sizes, **settings.attention_options or {})
    return attention


@cache
def _load(reference: str, code: bytes) -> Any:
    """The class that `file.py:Class` names."""
    file, _, name = reference.rpartition(":")
    module = ModuleType(f"attnflow_user_{Path(file).stem}")
    sys.modules[module.__name__] = module  # a dataclass looks for it there
    try:
        exec(compile(code, file, "exec"), vars(module))
    finally:  # with no module to import, Ray sends the class itself to a worker
        del sys.modules[module.__name__]
    if not (isinstance(found := vars(module).get(name), type) and issubclass(found, nn.Module)):
        raise ValueError(f"{Path(file).name} defines no torch.nn.Module called {name}")
    return found
