"""A cleaning step that masks e-mail addresses.

clean: {steps: [mask_addresses.py:mask_addresses]}
"""

import re

# The look-behind starts a match only at the start of a word, which keeps long lines fast.
ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)+")


def mask_addresses(pairs: list[tuple[str, str]]) -> list[tuple[str, str] | None]:
    """Replace each e-mail address by <EMAIL>, on both sides."""
    return [
        (ADDRESS.sub("<EMAIL>", source), ADDRESS.sub("<EMAIL>", target)) for source, target in pairs
    ]
