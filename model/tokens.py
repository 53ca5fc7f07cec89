"""Types for token ids, examples and hypotheses, which the network and the text side share."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer]
Example = tuple[Tokens, ...]  # what is given, and what is predicted, such as a source and a target
# What ended a hypothesis: the model, the search because it looped, or the most tokens allowed.
FinishReason = Literal["end", "loop", "length"]


class TokenBatch(NamedTuple):
    """The examples of a batch, in the one form that every network accepts."""

    given: Sequence[Tokens]  # what each example shows: a source, a text, or the start of one
    gold: Sequence[Tokens]  # the tokens, or the one label, that each is to predict
    positions: Sequence[Tokens] = ()  # of the gold tokens, if they lie within the given text

    @classmethod
    def of_pairs(cls, examples: Sequence[Example]) -> Self:
        """Batch examples that each hold the given tokens, and the tokens or label to predict."""
        given, gold = zip(*examples, strict=True)
        return cls(given, gold)


Collate = Callable[[Sequence[Example]], TokenBatch]  # how a task batches its examples


class Hypothesis(NamedTuple):
    """One output of a search: its token ids, its score, and what ended it."""

    tokens: list[int]  # without the end token
    score: float  # log-probability, divided by the length penalty
    finish_reason: FinishReason = "end"
    log_probs: Sequence[float] = ()  # of each token and the end token, if the search keeps them
