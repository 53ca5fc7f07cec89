"""Searching with one network or an ensemble, for many sources in batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ... import InputError
from ..network.attention_hooks import attention_weights
from ..network.base import Decoder, Network
from ..settings import DecodeSettings
from ..tokens import Collate, Example, Hypothesis, TokenBatch, Tokens
from .batches import Halving, batches_by_length, run_batches
from .beam import Rules, beam_search
from .constrained import EXTRA_WIDTH, constrained_search
from .lengths import LengthLimit
from .sampling import sample
from .searcher import NO_ENSEMBLE, Constraints, Searcher

SCORING_BATCH_TOKENS = 4096
NBest = list[list[Hypothesis]]  # for each source, best first
# From a batch's indices among the sources, its decoder and its length limits, to its hypotheses.
BatchSearch = Callable[[list[int], Decoder, list[LengthLimit]], NBest]


class EnsembleDecoder:
    """Several decoders as one, whose probabilities are the mean of theirs."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members = members

    def step(self, prefixes: Tensor) -> Tensor:
        """Return the logarithm of the members' mean probability of each next token."""
        log_p = torch.stack([member.step(prefixes) for member in self.members])
        return log_p.logsumexp(0).sub_(math.log(len(self.members)))

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        """Make every member go on with these sentences and hypotheses."""
        for member in self.members:
            member.reorder(sentences, hypotheses)


class NetworkSearcher(Searcher):
    """Our beam search, sampling and constrained search, over a network or an ensemble of them."""

    def __init__(
        self, network: Network, eos_id: int, reserved: list[int], blank: list[int]
    ) -> None:
        """No hypothesis holds a `reserved` token, or consists of `blank` ones."""
        self.networks: Sequence[Network] = [network]
        self.max_length = network.settings.max_length
        self.eos_id = eos_id
        self.reserved = reserved
        self.blank = blank

    def search(self, sources: list[Tokens], decode: DecodeSettings, n: int) -> NBest:
        """Return up to n hypotheses for each source: by sampling at a temperature, or by a beam."""
        rules = self._rules()

        def search_batch(indices: list[int], decoder: Decoder, limits: list[LengthLimit]) -> NBest:
            if not decode.temperature:
                return beam_search(decoder, limits, rules, decode, n)
            generators = [_generator_for(sources[index], decode.seed) for index in indices]
            return sample(decoder, limits, rules, decode, generators, n)

        width = n if decode.temperature else decode.beam
        return self._in_batches(search_batch, sources, decode, width)

    def search_constrained(
        self, sources: list[Tokens], constraints: Iterable[Constraints], decode: DecodeSettings
    ) -> NBest:
        """Return each source's hypotheses that meet its constraints: none, if those do not fit."""
        rules = self._rules()
        by_source = list(constraints)

        def search_batch(indices: list[int], decoder: Decoder, limits: list[LengthLimit]) -> NBest:
            lengths = [len(sources[index]) for index in indices]
            wanted = [by_source[index] for index in indices]
            return constrained_search(decoder, lengths, limits, wanted, rules, decode)

        return self._in_batches(search_batch, sources, decode, decode.beam + EXTRA_WIDTH)

    def log_probs(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        """Return the log-probability of each token of each target, under the first network."""
        examples = list(zip(sources, targets, strict=True))
        all_logits = logits_by_example(
            self.networks[0], examples, TokenBatch.of_pairs, self.max_length
        )
        return [
            logits.log_softmax(1)[list(range(len(target))), target.tolist()].tolist()
            for logits, target in zip(all_logits, targets, strict=True)
        ]

    def on(self, device: str) -> Self:
        """Return the same searcher with its networks on this device, as copies if they move."""
        moved = copy(self)
        moved.networks = [_placed(network, device) for network in self.networks]
        return moved

    def ensemble(self, other: Searcher) -> Self:
        """Return a searcher that takes the mean of the probabilities of the networks of both."""
        if not other.networks:
            raise InputError(NO_ENSEMBLE)
        both = copy(self)
        both.networks = [*self.networks, *other.networks]
        both.max_length = min(self.max_length, other.max_length)
        return both

    def attention_weights(self, example: Example) -> dict[str, Any]:
        """Return the first network's attention weights for a source and a target, by their kind."""
        network = self.networks[0]
        return attention_weights(network, network.pack(TokenBatch.of_pairs([example])))

    def _rules(self) -> Rules:
        """Return the rules on which token may come next, on the networks' device."""
        return Rules.of(self.eos_id, self.reserved, self.blank, self.networks[0].device)

    def _limits(self, sources: list[Tokens], decode: DecodeSettings) -> list[LengthLimit]:
        """Return how long the hypotheses of each source may grow."""
        return [LengthLimit.of(source.tolist(), self.max_length, decode) for source in sources]

    def _start_decoding(
        self, network: Network, sources: list[Tokens], decode: DecodeSettings, width: int
    ) -> Decoder:
        """Encode the sources, and return a decoder for up to `width` hypotheses of each."""
        return network.start_decoding(sources)

    def _in_batches(
        self, search_batch: BatchSearch, sources: list[Tokens], decode: DecodeSettings, width: int
    ) -> NBest:
        """Run a search of `width` hypotheses a source on batches, and keep the sources' order."""

        @torch.inference_mode()
        def run(indices: list[int]) -> NBest:
            batch = [sources[index] for index in indices]
            decoders = [
                self._start_decoding(network, batch, decode, width) for network in self.networks
            ]
            decoder = EnsembleDecoder(decoders) if len(decoders) > 1 else decoders[0]
            return search_batch(indices, decoder, self._limits(batch, decode))

        lengths = [len(source) for source in sources]
        batches = batches_by_length(self.networks, lengths, width, decode.max_extra_tokens)
        return run_batches(self.networks, run, batches)


def logits_by_example(
    network: Network, examples: Sequence[Example], collate: Collate, max_length: int
) -> Iterator[Tensor]:
    """Yield each example's logits, with a row for each of its predictions. They run in batches."""

    def run(indices: list[int]) -> list[Tensor]:
        batch = [examples[index] for index in indices]
        with torch.inference_mode():
            logits = network(network.pack(collate(batch))).float()
        return list(logits.split_with_sizes([len(predicted) for _, predicted in batch]))

    halving = Halving(run)
    batch_size = max(1, SCORING_BATCH_TOKENS // max_length)
    for start in range(0, len(examples), batch_size):
        yield from halving(list(range(len(examples))[start : start + batch_size]))


def _placed(network: Network, device: str) -> Network:
    """Return a network if it is on a device already, or else a copy of it there."""
    if str(network.device) == device:
        return network
    moved = deepcopy(network)
    moved.place(device)
    return moved


def _generator_for(source: Tokens, seed: int) -> np.random.Generator:
    """Return the random generator of a source's draws, which depends on it and the seed alone."""
    return np.random.default_rng([seed, *source.tolist()])
