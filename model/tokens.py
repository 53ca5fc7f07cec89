"""The names that the network and the text side share, without needing each other."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer]
Example = tuple[Tokens, ...]  # what is given, and what is predicted, such as a source and a target


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float  # log-probability, divided by the length penalty
