"""A user's own network, which works on padded tensors. docs/model.md gives its contract."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..kernels.cpu import log_softmax
from ..settings import ModelSettings
from ..tokens import TokenBatch, Tokens
from .base import Decoder, Inputs, Network, checked
from .blocks import observed_blocks
from .packing import Packed

# Without `decode_step`, this many prefix tokens are decoded at once. Each gets a row of logits.
UNCACHED_TOKENS = 4096
Encoded = tuple[Any, Any]  # the memory and the source's mask; in a language model, None and None


class CustomNetwork(Network):
    """An adapter that makes a `Network` of a user's module with `encode` and `decode` methods."""

    def __init__(self, settings: ModelSettings, vocab_size: int, module: Any) -> None:
        super().__init__(settings)
        self.name = f"The network {settings.network}"
        self.module = module
        self.vocab_size = vocab_size

    def encode(self, source: Packed) -> Encoded:
        """Run the user's encoder on the padded source, and return its output and the mask."""
        mask = source.packing.pad(torch.ones_like(source.tokens, dtype=torch.bool))
        memory = self.module.encode(source.packing.pad(source.tokens), mask)
        shape = len(mask), *getattr(memory, "shape", ())[1:]
        return checked(memory, "encode", "one tensor (B, ...)", shape), mask

    def decode(self, prefix: Tensor, encoded: Encoded) -> Tensor:
        """Run the user's decoder on padded prefixes (B, T), and return the logits (B, T, V)."""
        shape = *prefix.shape, self.vocab_size
        return checked(self.module.decode(prefix, *encoded), "decode", "(B, T, V)", shape)

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the logits (N, V) of each target token."""
        if self.settings.encoder_layers:
            prefix = inputs.prefix
            encoded = self.encode(inputs.source)
        else:
            prefix = inputs.source
            encoded = (None, None)
        logits = self.decode(prefix.packing.pad(prefix.tokens), encoded)
        return prefix.packing.unpad(logits)

    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        """Encode the sources, if there are any, and return a step-by-step decoder for them."""
        encoded = self.encode(Packed.of(sources, self.device)) if sources else (None, None)
        return CustomDecoder(self, encoded)

    def blocks(self) -> list[nn.Module]:
        """Return the modules whose weights only they themselves read, in training and in search."""
        return observed_blocks(self, self._run_in_every_way)

    def _run_in_every_way(self) -> None:
        """Run a forward pass as training does, and two steps of a search, on made-up tokens."""
        texts = [np.arange(length) % self.vocab_size for length in (8, 5)]
        was_training = self.training
        self.train()(self.pack(TokenBatch.of_pairs([(text, text) for text in texts])))
        decoder = self.eval().start_decoding(texts if self.settings.encoder_layers else [])
        for length in (1, 2):
            decoder.step(torch.ones(len(texts), 1, length, dtype=torch.int64, device=self.device))
        self.train(was_training)


class CustomDecoder:
    """A step-by-step decoder for a user's network.

    It uses the module's `decode_step`, or else decodes every prefix anew at each step.
    """

    def __init__(self, network: CustomNetwork, encoded: Encoded) -> None:
        self.network = network
        self.encoded = encoded
        self.state: Any = None  # whatever `decode_step` returned last
        self.positions_read = 0

    def step(self, prefixes: Tensor) -> Tensor:
        """Return the log-probabilities (B, W, V) of the token after each prefix (B, W, T)."""
        batch_size, width, _ = prefixes.shape
        hypotheses = prefixes.flatten(0, 1)
        sentences = torch.arange(len(hypotheses), device=hypotheses.device) // width
        if getattr(self.network.module, "decode_step", None):
            logits = self._incremental_logits(hypotheses, sentences)
        else:
            logits = self._recomputed_logits(hypotheses, sentences)
        return log_softmax(logits).view(batch_size, width, -1)

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        """Keep these of the B sentences and these of the B * W hypotheses, in this order."""
        self.encoded = _select(self.encoded, sentences)
        self.state = _select(self.state, hypotheses)

    def _incremental_logits(self, hypotheses: Tensor, sentences: Tensor) -> Tensor:
        """Feed the tokens not yet read to `decode_step`, and return the next token's logits.

        `sentences` holds the index of each hypothesis's source sentence.
        """
        encoded = _select(self.encoded, sentences)
        for tokens in hypotheses.T[self.positions_read :]:
            logits, self.state = self.network.module.decode_step(tokens, *encoded, self.state)
        self.positions_read = hypotheses.shape[1]
        shape = len(hypotheses), self.network.vocab_size
        logits = checked(logits, "decode_step", "(B, V)", shape)
        # The copy is needed because `log_softmax` overwrites its argument.
        return logits.clone(memory_format=torch.contiguous_format)

    def _recomputed_logits(self, hypotheses: Tensor, sentences: Tensor) -> Tensor:
        """Decode the whole hypotheses anew, a few at a time, and return the next token's logits.

        `sentences` holds the index of each hypothesis's source sentence.
        """
        chunk_size = max(1, UNCACHED_TOKENS // hypotheses.shape[1])
        last_logits = []
        for rows in torch.split(torch.arange(len(hypotheses), device=sentences.device), chunk_size):
            logits = self.network.decode(hypotheses[rows], _select(self.encoded, sentences[rows]))
            last_logits.append(logits[:, -1].clone())  # A view would keep all logits alive.
        return torch.cat(last_logits)


def _select(value: Any, rows: Tensor) -> Any:
    """Return the given rows of a tensor, or of each tensor in a list or tuple. None stays None."""
    if isinstance(value, list | tuple):
        return type(value)(_select(item, rows) for item in value)
    return None if value is None else value[rows]
