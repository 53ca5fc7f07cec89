"""Masked language modelling, as in BERT: filling in each `<mask>` of a text with one token."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from ... import InputError
from ...data.text.normalization import tidy
from ..prediction import Answer, Prediction
from ..predictor import as_list, unknown_character_problems
from ..settings import NoiseSettings
from ..tokens import Example, TokenBatch, Tokens
from .base import UNSMOOTHED, Examples, NewRng, Row
from .documents import DocumentTask
from .heads import MASKED
from .predictor import MASK, EncodedText, NetworkPredictor, Ranking

BERT_RATE = 0.15  # the share of the tokens that are hidden, unless a recipe gives one


def collate_masked(examples: Sequence[Example]) -> TokenBatch:
    """Batch examples that each hold a text, and a row (position, token) for each hidden token."""
    texts, hidden = zip(*examples, strict=True)
    gold = [rows[:, 1] for rows in hidden]
    return TokenBatch(texts, gold, positions=[rows[:, 0] for rows in hidden])


class MaskedTexts(Examples):
    """Examples in which single tokens are hidden, and are to be predicted."""

    version = 2

    def rows(self, source: str, target: str) -> list[Row]:
        """Return a text as one row, or a long one as several of even length."""
        (tokens,) = self.tokenizer.encode([source])
        count = math.ceil((len(tokens) - 1) / (self.max_length - 1))
        parts = np.array_split(tokens[:-1], count) if count else []
        return [(np.append(part, self.tokenizer.eos_id),) for part in parts]

    def example(self, row: Row, new_rng: NewRng) -> Example:
        """Return the masked text, and a row (place, token) for each token to predict.

        As in BERT, a tenth of these stay and a tenth become any token, so that the model attends to
        tokens that are not masks too.
        """
        (tokens,) = row
        random = new_rng()
        count = self.count_hidden(tokens, random)
        places = np.sort(random.choice(len(tokens) - 1, count, replace=False))
        fates = random.random(count)
        random_tokens = random.integers(self.tokenizer.vocab_size, size=count)
        replacements = [np.full(count, self.tokenizer.unk_id), random_tokens]
        shown = tokens.copy()
        shown[places] = np.select([fates < 0.8, fates < 0.9], replacements, tokens[places])
        return shown, np.stack([places, tokens[places]], axis=1)

    def count_hidden(self, tokens: Tokens, random: Generator) -> int:
        """Return how many of a row's tokens to hide: at least one, and never the end token.

        The count is rounded at random, so that short texts get the rate too.
        """
        rate = (self.task.noise or NoiseSettings()).share
        return max(1, int((len(tokens) - 1) * rate + random.random()))

    def question(self, source: str, target: str) -> tuple[str, str]:
        """Return a text's start with a mask for its middle word, and that start as it was."""
        limit = min(30, self.max_length // 2)
        (tokens,) = self.tokenizer.encode([source.replace(MASK, " ")], limit)
        text = self.tokenizer.decode(tokens[:-1].tolist()).rstrip("\ufffd")  # half a character
        words = text.split(" ")
        words[len(words) // 2] = MASK
        return " ".join(words), text

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        """Return each text on one line, as a score's interval resamples them."""
        return list(map(tidy, sources))

    @staticmethod
    def noise_for(asked: NoiseSettings) -> NoiseSettings:
        """Return the rate of a recipe's noise alone, or else BERT's."""
        return NoiseSettings(rate=asked.rate or BERT_RATE)


class Filler(NetworkPredictor):
    """A model that fills in each `<mask>` of a text. A text without one comes back as it is."""

    fill = NetworkPredictor.predict

    def _encode(self, text: str) -> EncodedText:
        """Return a text's tokens, with the mask token for each `<mask>`. Refuse a long text."""
        encode = self.tokenizer.encode_exactly
        parts = tidy(text).split(MASK)
        problems = unknown_character_problems(self.tokenizer, "".join(parts))
        if self._pieces_hold_spaces:  # The space before a mask is the hidden piece's.
            parts[:-1] = [part.removesuffix(" ") for part in parts[:-1]]
        tokens = encode(parts[0])
        line_break_length = len(encode("\n"))
        for part in parts[1:]:  # Each follows a line break, so that no space is put before it.
            tokens += [self.tokenizer.unk_id, *encode(f"\n{part}")[line_break_length:]]
        if len(tokens) >= self.max_length:
            raise InputError(
                f"The text {text[:40]!r} has {len(tokens) + 1} tokens, but the model reads "
                f"{self.max_length}. Give a shorter part of it."
            )
        return EncodedText(np.array([*tokens, self.tokenizer.eos_id]), problems)

    def _token_names(self) -> dict[int, str]:
        """Return what a picture of attention calls each token, the mask among them."""
        return super()._token_names() | {self.tokenizer.unk_id: MASK}

    @cached_property
    def _pieces_hold_spaces(self) -> bool:
        """Whether the vocabulary's pieces begin with the space before their word."""
        return any(len(piece) > 1 and piece[0] in "▁Ġ" for piece in self.tokenizer.vocabulary())


class TokenFiller(Filler):
    """An encoder that fills in each mask with one token. Its scores are probabilities."""

    def predict_with_details(self, texts: Iterable[str], n: int = 1) -> list[Prediction]:
        """Return the n likeliest ways to fill in each text, and its problems."""
        texts = as_list(texts, n)
        predictions = super().predict_with_details(texts, n)
        for index, text in enumerate(map(tidy, texts)):
            if self.tokenizer.lacks(text.replace(MASK, "")):
                answers = self._filled_in_place(text, n)
                predictions[index] = replace(predictions[index], answers=answers)
        return predictions

    def _rank(self, texts: list[Tokens], n: int) -> list[Ranking]:
        """Return the n likeliest ways to fill in each encoded text."""
        rankings = []
        for candidates in self._candidates(texts, n):
            answers = [
                Answer(self.tokenizer.decode(tokens), probability)
                for tokens, probability in candidates
            ]
            rankings.append(Ranking(answers, answers[0].score))
        return rankings

    def _filled_in_place(self, text: str, n: int) -> list[Answer]:
        """Fill in the text itself, since decoding would lose its unknown characters."""
        tokens = self._encode(text).tokens
        masks = np.flatnonzero(tokens == self.tokenizer.unk_id)
        answers = []
        for filled, probability in self._candidates([tokens], n)[0]:
            words = [self.tokenizer.decode([filled[place]]).removeprefix("##") for place in masks]
            pieces = zip(text.split(MASK), [*words, ""], strict=False)
            answers.append(Answer("".join(piece + word for piece, word in pieces), probability))
        return answers

    def _candidates(self, texts: list[Tokens], n: int) -> list[list[tuple[list[int], float]]]:
        """Return up to n fillings of each text's tokens, each with its probability.

        The k-th has the k-th likeliest token for every mask.
        """
        banned = [*self.reserved, self.tokenizer.eos_id]
        candidates = []
        for tokens, logits in zip(texts, self.logits(list(map(self._example, texts))), strict=True):
            logits = logits[:-1, : self.tokenizer.vocab_size].clone()
            logits[:, banned] = -np.inf
            count = min(n, self.tokenizer.vocab_size - len(banned)) if len(logits) else 1
            probabilities, choices = logits.softmax(1).topk(count)
            filled = np.tile(tokens[:-1], (count, 1))
            filled[:, tokens[:-1] == self.tokenizer.unk_id] = choices.T.cpu().numpy()
            joint_probabilities = probabilities.prod(0).tolist()
            candidates.append(list(zip(filled.tolist(), joint_probabilities, strict=True)))
        return candidates

    def _example(self, tokens: Tokens) -> Example:
        """Return an example that asks for each mask, and for the end token, so it is not empty."""
        places = np.append(np.flatnonzero(tokens == self.tokenizer.unk_id), len(tokens) - 1)
        return tokens, np.stack([places, tokens[places]], axis=1)

    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        """Return the masked text as an example, and the text as the model fills it in."""
        (prediction,) = self.predict_with_details([text])
        return self._example(self._encode(text).tokens), prediction.text


class MaskedLanguageModelTask(DocumentTask):
    """The task in which a whole text is given, and some of its tokens are predicted."""

    def example_lengths(self, source: float, target: float) -> tuple[float, float]:
        """Return the text's length, and as much of that as is usually hidden."""
        return source, BERT_RATE * source


TASK = MaskedLanguageModelTask(
    name="masked_lm",
    noun="a masked model",
    command="fill",
    stacks=("encoder",),
    examples=MaskedTexts,
    collate=collate_masked,
    predictor=TokenFiller,
    likelihood_metrics=("loss", "accuracy"),
    defaults=UNSMOOTHED,
    heads=(MASKED,),
    special_tokens=("mask",),
)
