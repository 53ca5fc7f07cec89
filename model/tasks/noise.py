"""Hiding parts of a text. Each function takes tokens closed by the end token, which it spares."""

import numpy as np
from numpy.random import Generator

from ..tokens import Tokens
from ..vocabulary import Vocabulary


def masked(
    tokens: Tokens, rate: float, vocabulary: Vocabulary, random: Generator
) -> tuple[Tokens, Tokens]:
    """The text, and rows (place, token) to predict.

    As in BERT, a tenth of these stay and a tenth become any token, so that the model attends to
    tokens that are not masks too.
    """
    length = len(tokens) - 1
    places = np.sort(random.choice(length, _hidden(length, rate, random), replace=False))
    fates, others = random.random(len(places)), random.integers(vocabulary.size, size=len(places))
    shown = tokens.copy()
    shown[places] = np.select([fates < 0.8, fates < 0.9], [vocabulary.mask, others], tokens[places])
    return shown, np.stack([places, tokens[places]], axis=1)


def without_spans(
    tokens: Tokens, rate: float, mean: float, mask: int, random: Generator
) -> tuple[Tokens, Tokens]:
    """The text with one mask for each span, and the spans with a mask before each."""
    length = len(tokens) - 1
    hidden = _hidden(length, rate, random)
    count = int(np.clip(round(hidden / mean), 1, min(hidden, length - hidden + 1)))
    ends = np.append(np.sort(random.choice(hidden - 1, count - 1, replace=False)) + 1, hidden)
    firsts = np.append(0, ends[:-1])  # like `ends`, counted among the hidden tokens alone
    kept_before = np.sort(random.choice(length - hidden + 1, count, replace=False))
    places = np.arange(hidden) + np.repeat(kept_before, ends - firsts)
    spans = np.append(np.insert(tokens[places], firsts, mask), tokens[-1])
    return np.insert(np.delete(tokens, places), kept_before, mask), spans


def _hidden(length: int, rate: float, random: Generator) -> int:
    """Rounded at random, so that short texts get the rate too. At least one."""
    return max(1, int(length * rate + random.random()))
