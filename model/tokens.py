"""The one name that the network and the text side share, without needing each other."""

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer]
