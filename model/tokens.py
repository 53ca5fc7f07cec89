"""Types for token ids, examples and hypotheses, which the network and the text side share."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer]
Example = tuple[Tokens, ...]  # what is given, and what is predicted, such as a source and a target
# What ended a hypothesis: the model, the search because it looped, or the most tokens allowed.
FinishReason = Literal["end", "loop", "length"]


class Hypothesis(NamedTuple):
    """One output of a search: its token ids, its score, and what ended it."""

    tokens: list[int]  # without the end token
    score: float  # log-probability, divided by the length penalty
    finish_reason: FinishReason = "end"
