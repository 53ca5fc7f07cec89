"""From many sources to their hypotheses, in batches, with one network or an ensemble."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..network.base import Decoder, Network
from ..settings import DecodeSettings
from ..tokens import Hypothesis, Tokens
from ..translation.constraints import Constraints
from .beam import Rules, beam_search
from .constrained import EXTRA_WIDTH, Speller, constrained_search
from .lengths import LengthLimit
from .sampling import sample

T = TypeVar("T")
R = TypeVar("R")
BATCH_TOKENS = {"cpu": 8192, "cuda": 32_768}  # input tokens times the beam
MOST_STREAMS = 4  # more would mostly wait for Python's lock


class Ensemble:
    """Several decoders as one, whose probabilities are the mean of theirs."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members = members

    def step(self, prefixes: Tensor) -> Tensor:
        log_p = torch.stack([member.step(prefixes) for member in self.members])
        return log_p.logsumexp(0).sub_(math.log(len(self.members)))

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        for member in self.members:
            member.reorder(sentences, hypotheses)


def search(
    models: Sequence[Network],
    rules: Rules,
    sources: list[Tokens],
    decode: DecodeSettings,
    n: int,
    constraints: Sequence[Constraints] = (),
    speller: Speller | None = None,
) -> list[list[Hypothesis]]:
    """Up to n hypotheses for each source, best first. Sources of like length share a batch.

    With a `speller`, each source's hypotheses meet its `constraints`.
    """
    width = decode.beam + EXTRA_WIDTH if speller else n if decode.temperature else decode.beam
    device = models[0].device.type
    max_length = min(model.settings.max_length for model in models)

    @torch.inference_mode()
    def search_batch(group: list[int]) -> list[list[Hypothesis]]:
        batch = [sources[index] for index in group]
        first, *others = (model.start_decoding(batch) for model in models)
        decoder = Ensemble([first, *others]) if others else first
        limits = [LengthLimit.of(source.tolist(), max_length, decode) for source in batch]
        if speller:
            own, sizes = [constraints[index] for index in group], list(map(len, batch))
            return constrained_search(decoder, sizes, limits, own, rules, speller, decode, n)
        if not decode.temperature:
            return beam_search(decoder, limits, rules, decode, n)
        generators = [_generator_for(source, decode.seed) for source in batch]
        return sample(decoder, limits, rules, decode, generators, n)

    order, groups = sorted(range(len(sources)), key=lambda index: -len(sources[index])), []
    while order:
        room = BATCH_TOKENS[device] // (width * len(sources[order[0]])) or 1
        groups.append(order[:room])
        order = order[room:]
    found = (_side_by_side if device == "cpu" else map)(search_batch, groups)
    results = dict(zip(chain(*groups), chain(*found), strict=True))
    return [results[index] for index in range(len(sources))]


def _generator_for(source: Tokens, seed: int) -> np.random.Generator:
    """A public checkpoint's direction is a negative token, and a seed takes no negative number."""
    return np.random.default_rng([seed, *(token % 2**32 for token in source.tolist())])


def _side_by_side(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map` on a few streams, as a CPU's cores share a search's small products badly."""
    threads = torch.get_num_threads()
    streams = min(threads, len(items), MOST_STREAMS)
    if streams < 2 or torch.is_autocast_enabled("cpu"):  # which other threads would not inherit
        return list(map(function, items))

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call sets its count, and would undo ours
        torch.set_num_threads(threads // streams)

    try:
        with ThreadPoolExecutor(streams, initializer=take_share) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)  # for threads that start later
