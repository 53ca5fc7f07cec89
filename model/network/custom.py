"""A user's own network, which works on padded tensors. docs/own-models.md gives its contract."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..kernels.cpu import log_softmax
from ..settings import ModelSettings
from ..tokens import Tokens
from .base import Decoder, Inputs, Network, checked
from .packing import Packed

UNCACHED_TOKENS = 4096  # of the prefixes that are read at once; each token gets a row of logits
Encoded = tuple[Any, Any]  # the memory and the source's mask; in a language model, None and None


class CustomNetwork(Network):
    def __init__(self, settings: ModelSettings, vocab_size: int, module: Any) -> None:
        super().__init__(settings)
        self.module, self.vocab_size = module, vocab_size

    def encode(self, source: Packed) -> Encoded:
        mask = source.packing.pad(torch.ones_like(source.tokens, dtype=torch.bool))
        memory = self.module.encode(source.packing.pad(source.tokens), mask)
        shape = len(mask), *getattr(memory, "shape", ())[1:]
        return checked(memory, "encode", "one tensor (B, ...)", shape), mask

    def decode(self, prefix: Tensor, encoded: Encoded) -> Tensor:
        shape = *prefix.shape, self.vocab_size
        return checked(self.module.decode(prefix, *encoded), "decode", "(B, T, V)", shape)

    def forward(self, inputs: Inputs) -> Tensor:
        prefix, encoded = inputs.source, (None, None)
        if self.settings.encoder_layers:
            prefix, encoded = inputs.prefix, self.encode(inputs.source)
        return prefix.packing.unpad(self.decode(prefix.packing.pad(prefix.tokens), encoded))

    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        encoded = self.encode(Packed.of(sources, self.device)) if sources else (None, None)
        return CustomDecoder(self, encoded)


class CustomDecoder:
    """By the module's `decode_step`, or else by reading every prefix anew at each step."""

    def __init__(self, network: CustomNetwork, encoded: Encoded) -> None:
        self.network, self.encoded, self.state, self.known = network, encoded, None, 0

    def step(self, prefixes: Tensor) -> Tensor:
        (_, width, length), flat, network = prefixes.shape, prefixes.flatten(0, 1), self.network
        rows = torch.arange(len(flat), device=flat.device)
        if decode_step := getattr(network.module, "decode_step", None):
            encoded = _select(self.encoded, rows // width)
            for tokens in flat.T[self.known :]:
                logits, self.state = decode_step(tokens, *encoded, self.state)
            logits = checked(logits, "decode_step", "(B, V)", (len(flat), network.vocab_size))
            logits, self.known = logits.clone(memory_format=torch.contiguous_format), length
        else:
            parts = torch.split(rows, UNCACHED_TOKENS // length or 1)
            every = (network.decode(flat[p], _select(self.encoded, p // width)) for p in parts)
            logits = torch.cat([each[:, -1].clone() for each in every])
        return log_softmax(logits).view(len(prefixes), width, -1)

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        self.encoded, self.state = _select(self.encoded, sentences), _select(self.state, hypotheses)


def _select(value: Any, rows: Tensor) -> Any:
    """These rows of a tensor, or of each in a list or a tuple."""
    if isinstance(value, list | tuple):
        return type(value)(_select(each, rows) for each in value)
    return None if value is None else value[rows]
