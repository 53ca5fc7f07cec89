"""Varying a translation's pairs anew in every batch: untidy text, other pieces, swapped sides."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from string import ascii_lowercase

import numpy as np
from numpy.random import Generator, default_rng

from ...data.text.placeholders import outside_placeholders
from ..settings import AUGMENTATIONS, TrainSettings
from ..tasks.base import AnyBatch
from ..tokens import Example, Tokens
from ..translation.casing import in_capitals
from ..vocabulary.directions import prefix_length
from ..vocabulary.tokenizer import Tokenizer

Texts = tuple[str, str]
MISTYPED_WORDS = 0.15  # of a mistyped source, and at least one
EMOJI = range(0x1F600, 0x1F650)
STREAM = 2**32 - 1  # keeps these draws apart from the batch plan's, which have the same seed


class Augmenter:
    def __init__(self, tokenizer: Tokenizer, settings: TrainSettings, max_length: int) -> None:
        self.tokenizer, self.settings, self.max_length = tokenizer, settings, max_length

    def batches(self, batches: Iterable[AnyBatch], steps_done: int) -> Iterator[AnyBatch]:
        """A pair's changes follow from the seed, the step and its place in the whole batch."""
        if not any(getattr(self.settings, key) for key in AUGMENTATIONS):
            yield from batches
            return
        for step, batch in enumerate(batches, start=steps_done + 1):
            examples = [
                self._varied(example, step, default_rng([self.settings.seed, STREAM, step, place]))
                for example, place in zip(batch.examples, batch.places, strict=True)
            ]
            yield replace(batch, examples=examples)

    def _varied(self, example: Example, step: int, rng: Generator) -> Example:
        settings, varied = self.settings, example
        if rng.random() < 0.5 and step <= settings.both_directions_steps:
            varied = varied[::-1]
        changes = _in_capitals, _mistyped, _with_copy
        bounds = np.cumsum([settings.augment_case, settings.augment_typos, settings.augment_copies])
        if (chosen := bounds.searchsorted(rng.random(), side="right")) < len(changes):
            varied = self._rewritten(varied, changes[chosen], rng)
        if settings.subword_sampling:
            source, target = varied
            prefix, text = self._split_prefix(source)
            source = np.concatenate([prefix, self._resampled(text, rng, len(prefix))])
            varied = source, self._resampled(target, rng)
        return varied if max(map(len, varied)) <= self.max_length else example

    def _rewritten(
        self, example: Example, change: Callable[[Texts, Generator], Texts], rng: Generator
    ) -> Example:
        """The pair stays as it is where the vocabulary cannot spell the new one."""
        tokenizer, (source, target) = self.tokenizer, example
        lead, source = self._split_prefix(source)
        texts = tokenizer.decode(source[:-1].tolist()), tokenizer.decode(target[:-1].tolist())
        if not all(texts) or tokenizer.lacks("".join(texts := change(texts, rng))):
            return example
        source, target = (tokenizer.encode([t], target=bool(n))[0] for n, t in enumerate(texts))
        return np.concatenate([lead, source]), target

    def _split_prefix(self, source: Tokens) -> list[Tokens]:
        """Return the tokens that ask for a source's direction, and those of its text."""
        return np.split(source, [prefix_length(self.tokenizer, source.tolist())])

    def _resampled(self, tokens: Tokens, rng: Generator, skipped: int = 0) -> Tokens:
        """Split some tokens in two. A draw is spent on each of the `skipped` tokens before them."""
        chance, halves = self.settings.subword_sampling, self._halves

        def pieces(token: int, draw: float) -> list[int]:
            if draw >= chance or token not in halves:
                return [token]
            return [piece for half in halves[token] for piece in pieces(half, rng.random())]

        draws = zip(
            tokens.tolist(), rng.random(skipped + len(tokens))[skipped:].tolist(), strict=True
        )
        return np.array([piece for token, draw in draws for piece in pieces(token, draw)])

    @cached_property
    def _halves(self) -> dict[int, tuple[int, ...]]:
        """For each piece, the two commonest that spell it. A lower id means a commoner piece."""
        special = {self.tokenizer.eos_id, self.tokenizer.unk_id, *self.tokenizer.reserved()}
        ids = {p: t for t, p in enumerate(self.tokenizer.vocabulary()) if t not in special}
        halves: dict[int, tuple[int, ...]] = {}
        for piece, token in ids.items():
            cuts = ((piece[:at], piece[at:]) for at in range(1, len(piece)))
            if ways := [cut for cut in cuts if cut[0] in ids and cut[1] in ids]:
                best = min(ways, key=lambda cut: max(ids[half] * (len(half) > 1) for half in cut))
                halves[token] = tuple(ids[half] for half in best)
        return halves


def _in_capitals(texts: Texts, rng: Generator) -> Texts:
    source, target = (outside_placeholders(in_capitals, text) for text in texts)
    return source, target


def _mistyped(texts: Texts, rng: Generator) -> Texts:
    """A letter is left out, doubled, swapped with the next, or replaced by another of the text."""
    parts = re.split(r"(\s+)", texts[0])
    words = [at for at, part in enumerate(parts) if len(part) > 2 and part.isalpha()]
    letters = "".join(parts[at] for at in words).lower()
    for index in rng.permutation(words)[: max(1, round(MISTYPED_WORDS * len(words)))]:
        word = parts[index]
        at = rng.integers(len(word) - 1)
        one, following, other = word[at], word[at + 1], letters[rng.integers(len(letters))]
        slips = following, one + one + following, following + one, other + following
        parts[index] = word[:at] + slips[rng.integers(len(slips))] + word[at + 2 :]
    return "".join(parts), texts[1]


def _with_copy(texts: Texts, rng: Generator) -> Texts:
    """It stands equally far through both sides, since no alignment is known."""

    def word() -> str:
        return "".join(rng.choice(list(ascii_lowercase), rng.integers(3, 8)))

    number = rng.integers(10 ** rng.integers(2, 7))
    choices = (
        *(f"https://{word()}.org/{word()}", f"{word()}@{word()}.com"),
        *(f"{number}", f"{number}.{rng.integers(100):02}", chr(rng.choice(EMOJI))),
    )
    copy, share = choices[rng.integers(len(choices))], rng.random()

    def inserted(text: str) -> str:
        words = re.split(r" (?![^<>]*>)", text)  # not within a tag
        words.insert(round(share * len(words)), copy)
        return " ".join(words)

    return inserted(texts[0]), inserted(texts[1])
