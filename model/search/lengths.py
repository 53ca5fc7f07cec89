"""How long a hypothesis may grow: to the most that the model writes, unless it loops."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

from ..settings import DecodeSettings
from ..tokens import FinishReason

# No translation has this many tokens for each of its source's, even one that is spelt in bytes.
RUNAWAY_RATIO = 32
REPETITIVE_RATIO = 4  # so many are allowed for a source that repeats itself, even in a loop
LOOP_TOKENS = 16  # the fewest that make a loop
LOOP_NGRAM = 8
NOISE = -4.0  # a mean log-probability below this is that of noise, such as an untrained model's


class LengthLimit(NamedTuple):
    """The lengths at which a search ends one source's hypotheses, with their end token."""

    soft: int  # from here on, a hypothesis that loops or is noise
    hard: int  # any hypothesis
    at_hard: FinishReason = "length"

    @classmethod
    def of(cls, source: Sequence[int], max_length: int, decode: DecodeSettings) -> Self:
        """Return the limits for a source's tokens, and a model that writes `max_length`."""
        hard = min(max_length, decode.max_tokens + 1) if decode.max_tokens else max_length
        if _repeated_share(source, 3) > 1 / 3:  # its translation has cause to repeat itself
            soft = REPETITIVE_RATIO * len(source) + decode.max_extra_tokens
        else:
            soft = min(len(source) + decode.max_extra_tokens, hard)
        runaway = RUNAWAY_RATIO * len(source) + decode.max_extra_tokens
        if runaway < hard:
            return cls(soft, runaway, "loop")
        return cls(soft, hard)

    def is_near(self, length: int) -> bool:
        """Whether a hypothesis may have to end with its token of this number."""
        return length >= min(self.soft, self.hard)

    def reason_to_end(self, tokens: Sequence[int], log_p: float = 0.0) -> FinishReason | None:
        """Return why the end token must follow these tokens, if so. `log_p` is their total."""
        length = len(tokens) + 1
        if length >= self.soft and is_lost(tokens, log_p):
            return "loop"
        return self.at_hard if length >= self.hard else None


def is_lost(tokens: Sequence[int], log_p: float) -> bool:
    """Whether a hypothesis with this log-probability loops, or is noise."""
    return log_p < NOISE * len(tokens) or is_looping(tokens)


def is_looping(tokens: Sequence[int]) -> bool:
    """Whether a hypothesis ends in three rounds of the same tokens, or is mostly repetition."""
    tokens = list(tokens)
    if len(tokens) < LOOP_TOKENS:
        return False
    for period in range(1, len(tokens) // 3 + 1):
        if tokens[-1] == tokens[-1 - period]:
            tail = tokens[-max(3 * period, LOOP_TOKENS) :]
            if tail[period:] == tail[:-period]:
                return True
    stutters = sum(token == following for token, following in pairwise(tokens))
    return stutters > len(tokens) / 2 or _repeated_share(tokens, LOOP_NGRAM) > 1 / 2


def _repeated_share(tokens: Sequence[int], n: int) -> float:
    """Return the share of a sequence's n-grams that equal an earlier one."""
    ngrams = list(zip(*(tokens[start:] for start in range(n)), strict=False))
    return 1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0
