"""The searcher that takes the fast path wherever that gives what the plain form gives."""

import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...kernels import library
from ...kernels.onednn import exact_products
from ...network.base import Decoder, Network
from ...network.transformer import Transformer
from ...settings import DecodeSettings
from ...tokens import Tokens
from ..networks import NBest, NetworkSearcher
from .decoder import PackedDecoder
from .refilling import RefillingSearch
from .suitability import are_readable, can_be_packed, state_of
from .weights import PackedNetwork

TRIAL_TOKENS = 4
# How far the trial's log-probabilities may lie from the plain form's, as a share of their spread.
TOLERANCES = {"fp32": 1e-4, "int8": 0.25}


class FastSearcher(NetworkSearcher):
    """A searcher that runs our own encoder-decoder in C, and any other network as it is.

    It packs the weights at its first search, and again whenever PyTorch says that they changed.
    """

    def __init__(
        self, network: Network, eos_id: int, reserved: list[int], blank: list[int]
    ) -> None:
        super().__init__(network, eos_id, reserved, blank)
        self._packed = _PackedNetworks()

    def search(self, sources: list[Tokens], decode: DecodeSettings, n: int) -> NBest:
        """Return up to n hypotheses for each source: by sampling at a temperature, or by a beam."""
        is_one_beam = len(self.networks) == 1 and not decode.temperature
        packed = self._packed_for(self.networks[0], sources, decode) if is_one_beam else None
        if packed is None:
            return super().search(sources, decode, n)
        limits = self._limits(sources, decode)
        try:
            return RefillingSearch(packed, sources, limits, self._rules(), decode, n).run()
        except torch.OutOfMemoryError:  # The other way halves its batches until they fit.
            return super().search(sources, decode, n)

    def _start_decoding(
        self, network: Network, sources: list[Tokens], decode: DecodeSettings, width: int
    ) -> Decoder:
        """Encode the sources, and return a decoder for up to `width` hypotheses of each."""
        if packed := self._packed_for(network, sources, decode):
            return PackedDecoder(packed, sources, width)
        return super()._start_decoding(network, sources, decode, width)

    def _packed_for(
        self, network: Network, sources: list[Tokens], decode: DecodeSettings
    ) -> PackedNetwork | None:
        """Return the network in packed form, or None if it or these sources need the plain one."""
        state = state_of(network) if library.enabled else None
        if state is None or not are_readable(sources, network):
            return None
        return self._packed.get(network, state, decode.precision)


class _PackedNetworks:
    """The packed forms of a searcher's networks. A copy or a pickle of it starts out empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[tuple[Network, str], tuple[object, PackedNetwork | None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def get(self, network: Any, state: object, precision: str) -> PackedNetwork | None:
        """Return the packed form of a network in this state, if it has one that passes a trial."""
        with self._lock:
            packed_state, packed = self._entries.get((network, precision), (None, None))
            if packed_state != state:
                packed = _packed_and_tried(network, precision)
                self._entries[network, precision] = state, packed
            return packed


@torch.inference_mode()
def _packed_and_tried(network: Transformer, precision: str) -> PackedNetwork | None:
    """Pack a network, if it can be packed and then computes what it did before.

    So the plain form runs if somebody has changed a layer's code, or if the compiler went wrong.
    """
    if not can_be_packed(network):
        return None
    tokens = np.arange(TRIAL_TOKENS) * network.vocab_size // TRIAL_TOKENS
    with exact_products():
        expected = _trial(network.start_decoding([tokens]), tokens)
    packed = None
    for tried in dict.fromkeys(["fp32", precision]):  # Only fp32 is exact enough to show a change.
        try:
            packed = PackedNetwork(network, tried)
        except AttributeError:  # A part has been taken out, or moved to another place.
            return None
        errors = _trial(PackedDecoder(packed, [tokens], 1), tokens) - expected
        if not errors.std() <= TOLERANCES[tried] * expected.std():
            return None
    return packed


def _trial(decoder: Decoder, tokens: Tokens) -> Tensor:
    """Return a decoder's log-probabilities after each prefix of some tokens."""
    first = torch.zeros(1, dtype=torch.int64)
    log_p = []
    for length in range(1, len(tokens) + 1):
        prefix = torch.from_numpy(tokens[None, None, :length])
        log_p.append(decoder.step(prefix).clone())
        decoder.reorder(first, first)
    return torch.cat(log_p)
