"""The metrics of the probabilities that a model gives to the right tokens."""

import math

import numpy as np
from numpy.typing import NDArray

from .base import CountArray, Counts, Likelihoods, Outputs, RatioMetric, Statistics

LARGEST_LOSS = 700  # The exponential of a much larger number overflows a float.


class Loss(RatioMetric):
    """The negative log-likelihood of a prediction, in nats and without label smoothing."""

    higher_is_better = False
    needs_model = True
    is_per_token = True

    def statistics(self, outputs: Outputs) -> Statistics:
        """Return each text's summed loss, and its number of predictions."""
        losses, _, predictions, signature = _likelihoods(outputs)
        return Statistics(_as_rows(losses, predictions), signature)


class Perplexity(Loss):
    """The exponential of the loss."""

    def score(self, counts: Counts | CountArray) -> float:
        """Return the perplexity of the texts that have these losses and numbers of predictions."""
        return math.exp(min(super().score(counts), LARGEST_LOSS))


class BitsPerByte(RatioMetric):
    """The loss in bits for each byte of UTF-8, which compares models with any vocabularies."""

    higher_is_better = False
    needs_model = True

    def statistics(self, outputs: Outputs) -> Statistics:
        """Return each line's loss in bits, and its size in bytes with its line break."""
        bits = _likelihoods(outputs).losses / math.log(2)
        sizes = np.array([len(line.encode()) + 1 for line in outputs.sources])
        return Statistics(_as_rows(bits, sizes), "nrefs:1|bytes:utf-8")


class TokenAccuracy(RatioMetric):
    """The share of predictions in which the right token is the likeliest."""

    needs_model = True

    def statistics(self, outputs: Outputs) -> Statistics:
        """Return each text's number of right predictions, and of all its predictions."""
        _, hits, predictions, signature = _likelihoods(outputs)
        return Statistics(_as_rows(hits, predictions), signature)


def _likelihoods(outputs: Outputs) -> Likelihoods:
    """Return the likelihoods among a system's outputs, which text alone does not have."""
    if outputs.likelihoods is None:
        raise ValueError("This metric needs a model's probabilities, and was given only text.")
    return outputs.likelihoods


def _as_rows(numerators: NDArray[np.float64], denominators: NDArray[np.float64]) -> Counts:
    """Pair two columns into rows, rounded so that they are short when they are stored."""
    rows: Counts = np.stack([numerators, denominators], axis=1).round(5).tolist()
    return rows
