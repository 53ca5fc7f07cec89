"""Sampled softmax (Jean et al. 2015): training against a small part of the vocabulary at a time.

The output layer is half of a small model's arithmetic. Here a micro-batch gets logits only for its
own gold tokens and a random sample of the others. Each logit is lowered by the log of the chance
that its token takes part, so the model still learns the probabilities of the full softmax.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..network.base import Candidates, Inputs
from ..settings import TrainSettings
from ..tokens import Example

COUNTED_EXAMPLES = 30_000
UNSEEN_COUNT = 0.2  # This is added to each token's count, so that all of them can be drawn.
# The number of candidates is a multiple of this, since oneDNN generates code for each new size.
ROUNDING = 128


class CandidateSampler:
    """The choice of each micro-batch's candidates, by how often some `examples` have each token."""

    def __init__(
        self, settings: TrainSettings, vocab_size: int, examples: Iterable[Example]
    ) -> None:
        self.settings = settings
        source_counts = np.full(vocab_size, UNSEEN_COUNT)
        target_counts = np.full(vocab_size, UNSEEN_COUNT)
        for source, target in islice(examples, COUNTED_EXAMPLES):
            np.add.at(source_counts, source, 1)
            np.add.at(target_counts, target, 1)
        self.target_frequencies = _frequencies(target_counts)
        self.joint_frequencies = _frequencies(target_counts + source_counts)

    def with_candidates(self, inputs: Inputs, step: int) -> Inputs:
        """Return a micro-batch of this step with candidates, drawn by PyTorch's own generator.

        If they would be the whole vocabulary, it is returned as it is.
        """
        gold = inputs.target.tokens[: inputs.predictions]
        predicts_both_sides = step <= self.settings.both_directions_steps
        frequencies = self.joint_frequencies if predicts_both_sides else self.target_frequencies
        frequencies = frequencies.to(gold.device)
        wanted = len(torch.unique(gold)) + self.settings.sampled_softmax
        size = ROUNDING * math.ceil(wanted / ROUNDING)
        if size >= len(frequencies):
            return inputs

        # Priority sampling (Duffield et al. 2007) draws a fixed number with known chances.
        # The root gives rare tokens more turns than their frequency would.
        weights = frequencies.sqrt()
        priorities = weights / (1 - torch.rand_like(weights))
        priorities[gold] = math.inf
        highest = priorities.topk(size + 1)
        tokens = highest.indices[:size].sort().values
        threshold = highest.values[size]

        chance_drawn = (weights[tokens] / threshold).clamp(max=1)
        chance_gold = -torch.expm1(-len(gold) * frequencies[tokens])
        chances = chance_drawn + (1 - chance_drawn) * chance_gold
        return replace(inputs, candidates=Candidates(tokens, chances.log()))


def _frequencies(counts: NDArray[np.float64]) -> Tensor:
    """Return each token's share of these counts."""
    return torch.from_numpy(counts / counts.sum()).float()
