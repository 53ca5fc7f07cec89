"""Varying a translation's pairs anew in every batch: untidy text, other pieces, swapped sides."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from string import ascii_lowercase

import numpy as np
from numpy.random import Generator, default_rng

from ...data.text.casing import in_capitals
from ...data.text.placeholders import outside_placeholders
from ..settings import AUGMENTATIONS, TrainSettings
from ..tasks.base import AnyBatch
from ..tokens import Example, Tokens
from ..vocabulary.directions import prefix_length
from ..vocabulary.tokenizer import Tokenizer

Texts = tuple[str, str]
MISTYPED_WORDS = 0.15  # of a mistyped source, and at least one
EMOJI = range(0x1F600, 0x1F650)
STREAM = 2**32 - 1  # keeps these draws apart from the batch plan's, which have the same seed


class Augmenter:
    """The data augmentation that a recipe's `train` asks for, applied to each batch of pairs."""

    def __init__(self, tokenizer: Tokenizer, settings: TrainSettings, max_length: int) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self.max_length = max_length

    def batches(self, batches: Iterable[AnyBatch], steps_done: int) -> Iterator[AnyBatch]:
        """Yield the batches with their pairs varied. The first is that of the next step.

        A pair's changes follow from the seed, the step and its place in the whole batch.
        """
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
        """Return a pair with the changes drawn for it, or as it was if they make it too long."""
        settings = self.settings
        varied = example
        if rng.random() < 0.5 and step <= settings.both_directions_steps:
            varied = varied[::-1]
        changes = _in_capitals, _mistyped, _with_copy
        bounds = np.cumsum([settings.augment_case, settings.augment_typos, settings.augment_copies])
        chosen = bounds.searchsorted(rng.random(), side="right")
        if chosen < len(changes):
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
        """Return a pair with its texts changed, or as it was if the vocabulary lacks a letter."""
        tokenizer = self.tokenizer
        prefix, source = self._split_prefix(example[0])
        texts = tokenizer.decode(source[:-1].tolist()), tokenizer.decode(example[1][:-1].tolist())
        if not all(texts):
            return example
        source_text, target_text = change(texts, rng)
        if tokenizer.lacks(source_text + target_text):
            return example
        (source,) = tokenizer.encode([source_text])
        (target,) = tokenizer.encode([target_text], target=True)
        return np.concatenate([prefix, source]), target

    def _split_prefix(self, source: Tokens) -> list[Tokens]:
        """Return the tokens that ask for a source's direction, and those of its text."""
        return np.split(source, [prefix_length(self.tokenizer, source.tolist())])

    def _resampled(self, tokens: Tokens, rng: Generator, skipped: int = 0) -> Tokens:
        """Split some tokens in two. A draw is spent on each of the `skipped` tokens before them."""
        chance = self.settings.subword_sampling
        halves = self._halves

        def pieces(token: int, draw: float) -> list[int]:
            """Return the token alone, or by chance its halves, which may be split in turn."""
            if draw >= chance or token not in halves:
                return [token]
            return [piece for half in halves[token] for piece in pieces(half, rng.random())]

        draws = zip(
            tokens.tolist(), rng.random(skipped + len(tokens))[skipped:].tolist(), strict=True
        )
        return np.array([piece for token, draw in draws for piece in pieces(token, draw)])

    @cached_property
    def _halves(self) -> dict[int, tuple[int, ...]]:
        """The two commonest tokens that spell each token, where any two do."""
        special = {self.tokenizer.eos_id, self.tokenizer.unk_id, *self.tokenizer.reserved()}
        pieces = enumerate(self.tokenizer.vocabulary())
        ids = {piece: token for token, piece in pieces if token not in special}

        def rarity(cut: tuple[str, str]) -> int:
            """Return the rarer half's id. A lower id is commoner, and a character counts as 0."""
            return max(ids[half] if len(half) > 1 else 0 for half in cut)

        halves: dict[int, tuple[int, ...]] = {}
        for piece, token in ids.items():
            cuts = ((piece[:at], piece[at:]) for at in range(1, len(piece)))
            known_cuts = [cut for cut in cuts if cut[0] in ids and cut[1] in ids]
            if known_cuts:
                halves[token] = tuple(ids[half] for half in min(known_cuts, key=rarity))
        return halves


def _in_capitals(texts: Texts, rng: Generator) -> Texts:
    """Return both texts in capital letters, except for their placeholders."""
    source, target = (outside_placeholders(in_capitals, text) for text in texts)
    return source, target


def _mistyped(texts: Texts, rng: Generator) -> Texts:
    """Return the pair with a typing error in some words of its source.

    A letter is left out, doubled, swapped with the next, or replaced by another of the text.
    """
    parts = re.split(r"(\s+)", texts[0])
    words = [at for at, part in enumerate(parts) if len(part) > 2 and part.isalpha()]
    letters = "".join(parts[at] for at in words).lower()
    for index in rng.permutation(words)[: max(1, round(MISTYPED_WORDS * len(words)))]:
        word = parts[index]
        at = rng.integers(len(word) - 1)
        one = word[at]
        following = word[at + 1]
        other = letters[rng.integers(len(letters))]
        slips = following, one + one + following, following + one, other + following
        parts[index] = word[:at] + slips[rng.integers(len(slips))] + word[at + 2 :]
    return "".join(parts), texts[1]


def _with_copy(texts: Texts, rng: Generator) -> Texts:
    """Return the pair with the same address, number or emoji inserted into both texts.

    That stands equally far through both sides, since no alignment is known.
    """

    def word() -> str:
        """Draw a few random letters."""
        return "".join(rng.choice(list(ascii_lowercase), rng.integers(3, 8)))

    number = rng.integers(10 ** rng.integers(2, 7))
    choices = (
        f"https://{word()}.org/{word()}",
        f"{word()}@{word()}.com",
        f"{number}",
        f"{number}.{rng.integers(100):02}",
        chr(rng.choice(EMOJI)),
    )
    copy = choices[rng.integers(len(choices))]
    share = rng.random()

    def inserted(text: str) -> str:
        """Return a text with the copy between two of its words."""
        words = re.split(r" (?![^<>]*>)", text)  # not within a tag
        words.insert(round(share * len(words)), copy)
        return " ".join(words)

    return inserted(texts[0]), inserted(texts[1])
