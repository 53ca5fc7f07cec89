"""The names that the network and the text side share, without needing each other."""

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer]
Example = tuple[Tokens, ...]  # what is given, and what is predicted, such as a source and a target
