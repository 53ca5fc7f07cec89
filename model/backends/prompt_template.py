"""The tokens that a public checkpoint expects around a text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..tokens import Tokens


@dataclass(frozen=True, kw_only=True)
class PromptTemplate:
    """The tokens around a text: the special ones, the language codes and the prompt.

    Only a backend adds them. All other code sees a text's own tokens and the end token, as with
    any model, and so cutting a long text never cuts its prompt.
    """

    before: Sequence[int] = ()
    after: Sequence[int] = ()
    start: Sequence[int] = ()  # The decoder of an encoder-decoder reads these first.

    def __post_init__(self) -> None:
        for name in ("before", "after", "start"):  # So a template equals itself read from JSON.
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def tokens(self) -> tuple[int, ...]:
        """All tokens of the template, by which a multilingual model's source asks for it."""
        return (*self.before, *self.start, *self.after)

    def around(self, text: Tokens) -> Tokens:
        """Return the model's input for a text's tokens, whose end token is left out."""
        return np.array([*self.before, *text[:-1], *self.after])
