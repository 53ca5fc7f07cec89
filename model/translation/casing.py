"""Where these were, until their callers import them from `data/text/`."""

from ...data.text.casing import in_capitals as in_capitals
from ...data.text.normalization import visible as visible
