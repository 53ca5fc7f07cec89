"""Filling in each `<mask>` of a text: with one token by a masked model, or a span by a denoiser."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np
import torch

from ... import InputError
from ..attention_maps import AttentionMaps
from ..decoding.translator import Translator
from ..network.transformer import Example
from ..tokens import Tokens
from ..vocabulary import tidy
from .answering import Answer, TextModel
from .examples import MASK
from .rewriting import Rewriter


class Filler(TextModel):
    def fill(self, texts: Iterable[str]) -> list[str]:
        """Each text with its masks filled in. One without a mask comes back as it is."""
        return self.predict(texts)

    def _tokens(self, text: str, number: int) -> Tokens:
        encode = self.vocabulary.encode_exactly
        *parts, last = tidy(text).split(MASK)
        if self._pieces_hold_spaces:  # the space before a mask is the hidden piece's
            parts = [part.removesuffix(" ") for part in parts]
        first, *others = *parts, last
        tokens, skipped = encode(first), len(encode("\n"))
        for part in others:  # after a line break, so that no space is put before it
            tokens += [self.vocabulary.mask, *encode(f"\n{part}")[skipped:]]
        if len(tokens) >= self.max_length:
            raise InputError(
                f"The text {text[:40]!r} has {len(tokens) + 1} tokens, but the model reads "
                f"{self.max_length}. Give a shorter part of it."
            )
        return np.array([*tokens, self.vocabulary.end])

    @cached_property
    def _pieces_hold_spaces(self) -> bool:
        pieces = self.vocabulary.pieces.id_to_piece(list(range(self.vocabulary.size)))
        return any(piece.startswith("▁") and len(piece) > 1 for piece in pieces)


class TokenFiller(Filler):
    def attention(self, text: str, answer: str | None = None, /) -> AttentionMaps:
        tokens = self._to_draw(text)
        filled = self._answers([tokens], 1)[0][0].text
        return self._maps(self._example(tokens), filled, tokens, None)

    def _example(self, tokens: Tokens) -> Example:
        """The end token is asked for too, so that a text without a mask has a prediction."""
        places = np.append(np.flatnonzero(tokens == self.vocabulary.mask), len(tokens) - 1)
        return tokens, np.stack([places, tokens[places]], axis=1)

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        """The k-th has the k-th likeliest token for each mask. Its score is their probability."""
        never, found = [*self.vocabulary.reserved(), self.vocabulary.end], []
        for tokens, logits in zip(texts, self.logits(list(map(self._example, texts))), strict=True):
            logits = logits[:-1].index_fill(
                1, torch.tensor(never, device=logits.device), -torch.inf
            )
            count = min(n, self.vocabulary.size - len(never)) if len(logits) else 1
            chances, choices = logits.softmax(1).topk(count)
            filled = np.tile(tokens[:-1], (count, 1))
            filled[:, tokens[:-1] == self.vocabulary.mask] = choices.T.cpu().numpy()
            rows = zip(filled.tolist(), chances.prod(0).tolist(), strict=True)
            found.append([Answer(self.vocabulary.decode(row), chance) for row, chance in rows])
        return found


class SpanFiller(Filler, Rewriter):
    @property
    def _writes_spans(self) -> bool:
        return bool(self.task.noise and self.task.noise.kind == "spans")

    @cached_property
    def searcher(self) -> Translator:
        searcher = Translator(self.model, self.vocabulary, self.decode)
        if self._writes_spans:  # each of which begins with a mask
            reserved = searcher.rules.reserved
            reserved = reserved[reserved != self.vocabulary.mask]
            searcher.rules = replace(searcher.rules, reserved=reserved)
        return searcher

    def _text(self, source: Tokens, written: list[int]) -> str:
        mask, shown = self.vocabulary.mask, source[:-1].tolist()
        if mask in shown and not self._writes_spans:
            return self.vocabulary.decode(written)
        spans = (list(run) for is_mask, run in groupby(written, mask.__eq__) if not is_mask)
        parts = (next(spans, []) if token == mask else [token] for token in shown)
        return self.vocabulary.decode([token for part in parts for token in part])
