"""Masked language modelling, as in BERT: filling in each `<mask>` of a text with one token."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator

from ... import InputError
from ...data.text.normalization import tidy
from ..predictor import Answer
from ..settings import NoiseSettings
from ..tokens import Example, Tokens
from .base import UNSMOOTHED, Examples, NewRng, Row, Task
from .predictor import MASK, NetworkPredictor


class MaskedTexts(Examples):
    """A long text is cut into even parts."""

    version = 2

    def rows(self, source: str, target: str) -> list[Row]:
        (tokens,) = self.tokenizer.encode([source])
        count = -((1 - len(tokens)) // (self.max_length - 1))
        parts = np.array_split(tokens[:-1], count) if count else []
        return [(np.append(part, self.tokenizer.eos_id),) for part in parts]

    def example(self, row: Row, new_rng: NewRng) -> Example:
        """The text, and rows (place, token) to predict.

        As in BERT, a tenth of these stay and a tenth become any token, so that the model attends to
        tokens that are not masks too.
        """
        (tokens,), mask, shown, random = row, self.tokenizer.unk_id, row[0].copy(), new_rng()
        count = self.count_hidden(tokens, random)
        places = np.sort(random.choice(len(tokens) - 1, count, replace=False))
        fates, others = random.random(count), random.integers(self.tokenizer.vocab_size, size=count)
        shown[places] = np.select([fates < 0.8, fates < 0.9], [mask, others], tokens[places])
        return shown, np.stack([places, tokens[places]], axis=1)

    def count_hidden(self, tokens: Tokens, random: Generator) -> int:
        """Rounded at random, so that short texts get the rate too. The end token is spared."""
        rate = (self.task.noise or NoiseSettings()).share
        return max(1, int((len(tokens) - 1) * rate + random.random()))

    def question(self, source: str, target: str) -> tuple[str, str]:
        limit = min(30, self.max_length // 2)
        (tokens,) = self.tokenizer.encode([source.replace(MASK, " ")], limit)
        text = self.tokenizer.decode(tokens[:-1].tolist()).rstrip("\ufffd")  # half a character
        words = text.split(" ")
        return " ".join([*words[: len(words) // 2], MASK, *words[len(words) // 2 + 1 :]]), text

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        return list(map(tidy, sources))

    @staticmethod
    def noise_for(asked: NoiseSettings) -> NoiseSettings:
        return NoiseSettings(rate=asked.rate or 0.15)


class Filler(NetworkPredictor):
    fill = NetworkPredictor.predict  # a text without a mask comes back as it is
    marker = MASK

    def _tokens(self, text: str, number: int) -> Tokens:
        encode = self.tokenizer.encode_exactly
        *parts, last = tidy(text).split(MASK)
        if self._pieces_hold_spaces:  # the space before a mask is the hidden piece's
            parts = [part.removesuffix(" ") for part in parts]
        first, *others = *parts, last
        tokens, skipped = encode(first), len(encode("\n"))
        for part in others:  # after a line break, so that no space is put before it
            tokens += [self.tokenizer.unk_id, *encode(f"\n{part}")[skipped:]]
        if len(tokens) >= self.max_length:
            raise InputError(
                f"The text {text[:40]!r} has {len(tokens) + 1} tokens, but the model reads "
                f"{self.max_length}. Give a shorter part of it."
            )
        return np.array([*tokens, self.tokenizer.eos_id])

    @cached_property
    def _pieces_hold_spaces(self) -> bool:
        return any(len(piece) > 1 and piece[0] in "▁Ġ" for piece in self.tokenizer.vocabulary())


class TokenFiller(Filler):
    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        return self._example(self._tokens(text, 1)), self.predict([text])[0]

    def _example(self, tokens: Tokens) -> Example:
        """The end token is asked for too, so that a text without a mask has a prediction."""
        places = np.append(np.flatnonzero(tokens == self.tokenizer.unk_id), len(tokens) - 1)
        return tokens, np.stack([places, tokens[places]], axis=1)

    def n_best(self, texts: Iterable[str], n: int) -> list[list[Answer]]:
        texts = self._listed(texts, n)
        found = super().n_best(texts, n)
        for index, text in enumerate(map(tidy, texts)):
            if self.tokenizer.lacks(text.replace(MASK, "")):
                found[index] = self._filled_in_place(text, n)
        return found

    def _filled_in_place(self, text: str, n: int) -> list[Answer]:
        """The answers for a text that decoding would give back without its unknown characters."""
        tokens = self._tokens(text, 1)
        masks = np.flatnonzero(tokens == self.tokenizer.unk_id)
        answers = []
        for row, chance in self._candidates([tokens], n)[0]:
            words = [self.tokenizer.decode([row[at]]).removeprefix("##") for at in masks]
            pieces = zip(text.split(MASK), [*words, ""], strict=False)
            answers.append(Answer("".join(piece + word for piece, word in pieces), chance))
        return answers

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        return [
            [Answer(self.tokenizer.decode(row), chance) for row, chance in candidates]
            for candidates in self._candidates(texts, n)
        ]

    def _candidates(self, texts: list[Tokens], n: int) -> list[list[tuple[list[int], float]]]:
        """Each text's tokens with the k-th likeliest for each mask, and their probability."""
        never, found = [*self.reserved, self.tokenizer.eos_id], []
        for tokens, logits in zip(texts, self.logits(list(map(self._example, texts))), strict=True):
            logits = logits[:-1, : self.tokenizer.vocab_size].clone()
            logits[:, never] = -np.inf
            count = min(n, self.tokenizer.vocab_size - len(never)) if len(logits) else 1
            chances, choices = logits.softmax(1).topk(count)
            filled = np.tile(tokens[:-1], (count, 1))
            filled[:, tokens[:-1] == self.tokenizer.unk_id] = choices.T.cpu().numpy()
            found.append(list(zip(filled.tolist(), chances.prod(0).tolist(), strict=True)))
        return found


TASK = Task(
    name="masked_lm",
    noun="a masked model",
    command="fill",
    stacks=("encoder",),
    reads="documents",
    examples=MaskedTexts,
    predictor=TokenFiller,
    likelihood_metrics=("loss", "accuracy"),
    defaults=UNSMOOTHED,
    has_targets=False,
)
