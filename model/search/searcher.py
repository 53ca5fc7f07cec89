"""The interface between text and a search: token ids in, hypotheses out. It needs no PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ... import InputError
from ..settings import DecodeSettings
from ..tokens import Example, Hypothesis, Tokens

Spelling = tuple[int, ...]  # the tokens of a phrase


class Phrase(NamedTuple):
    """A sequence of tokens that a hypothesis must hold once. Phrases refer to others by index."""

    spellings: list[Spelling]  # any one of which will do
    opens: bool  # whether it opens a pair, as <b> does
    closes: bool  # whether it closes one
    parent: int | None  # the phrase that opens the pair that it stands in, if any
    after: frozenset[int]  # the phrases that must come before it
    starts_word: bool  # so it may not continue a word
    ends_word: bool  # so the next token may not continue it


class TokenTraits(Protocol):
    """What a constrained search needs to know of a vocabulary's tokens, without seeing text."""

    continues_word: NDArray[np.bool_]  # (V,): whether a token joins the word before it
    is_blank: Sequence[bool]  # whether a token shows nothing
    sizes: Sequence[int]  # how much of a phrase a token writes

    def ends_in_word(self, tokens: Sequence[int]) -> bool:
        """Whether a token that continues a word would join the last of these."""

    def closes_loop(self, tokens: Sequence[int]) -> bool:
        """Whether the last of these tokens completes a loop."""


class Constraints(NamedTuple):
    """What one source's hypotheses must hold, and what they may not."""

    phrases: list[Phrase]
    banned: NDArray[np.bool_]  # (V,): the tokens that only the phrases may hold
    bans_loops: bool
    traits: TokenTraits


class Searcher(ABC):
    """A model as a translator uses it: a network, an ensemble, or a CTranslate2 export."""

    max_length: int  # the most tokens of a source, and of a hypothesis
    networks: Sequence[Any] = ()  # the PyTorch networks that it runs, if any

    @abstractmethod
    def search(
        self, sources: list[Tokens], decode: DecodeSettings, n: int
    ) -> list[list[Hypothesis]]:
        """Return up to n hypotheses for each source, best first."""

    def search_constrained(
        self, sources: list[Tokens], constraints: Iterable[Constraints], decode: DecodeSettings
    ) -> list[list[Hypothesis]]:
        """Return a beam of hypotheses for each source, which meet its constraints if possible.

        A searcher that cannot be steered ignores them, and gives its whole beam to choose from.
        """
        return self.search(sources, decode, decode.beam)

    def log_probs(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        """Return the log-probability of each token of each target, or nothing if it cannot tell."""
        return []

    def on(self, device: str) -> Self:
        """Return the same searcher on another device, as a worker of `--ray` needs it."""
        raise InputError("--ray cannot use a CTranslate2 export. Give the model it was made from.")

    def ensemble(self, other: "Searcher") -> Self:
        """Return a searcher that takes the mean of the probabilities of this one and another."""
        raise InputError(NO_ENSEMBLE)

    def attention_weights(self, example: Example) -> dict[str, Any]:
        """Return each layer's attention weights for a source and a target, by their kind."""
        raise InputError("A CTranslate2 export shows no attention. Use the model it was made from.")


NO_ENSEMBLE = "A CTranslate2 export cannot join an ensemble. Use the model it was made from."
