"""Denoising, as in BART and T5: filling in each `<mask>` of a text with a span of tokens."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from ..settings import NoiseSettings
from ..tokens import Example, Tokens
from .base import UNSMOOTHED, NewRng, Row
from .documents import DocumentTask
from .heads import SEQ2SEQ
from .masked_lm import Filler, MaskedTexts
from .predictor import Seq2SeqPredictor


class NoisedTexts(MaskedTexts):
    """Examples in which one mask stands for each hidden span of tokens."""

    def example(self, row: Row, new_rng: NewRng) -> Example:
        """Return the masked text, and as its target the whole text, or each span after a mask."""
        noise = self.task.noise or NoiseSettings()
        (tokens,) = row
        mask = self.tokenizer.unk_id
        random = new_rng()
        hidden = self.count_hidden(tokens, random)
        gaps = len(tokens) - hidden  # before, between and after the tokens that stay
        span_count = int(np.clip(round(hidden / noise.span), 1, min(hidden, gaps)))
        # The spans' starts and ends are counted among the hidden tokens alone.
        cuts = np.sort(random.choice(hidden - 1, span_count - 1, replace=False)) + 1
        starts = np.append(0, cuts)
        ends = np.append(cuts, hidden)
        kept_before = np.sort(random.choice(gaps, span_count, replace=False))
        places = np.arange(hidden) + np.repeat(kept_before, ends - starts)
        shown = np.insert(np.delete(tokens, places), kept_before, mask)
        if noise.kind == "infilling":
            return shown, tokens
        spans = np.insert(tokens[places], starts, mask)
        return shown, np.append(spans[: self.max_length - 1], tokens[-1])

    @staticmethod
    def noise_for(asked: NoiseSettings) -> NoiseSettings:
        """Return a recipe's noise with its rate written out."""
        return replace(asked, rate=asked.share)


class SpanFiller(Filler, Seq2SeqPredictor):
    """An encoder-decoder that fills in each mask with any number of tokens."""

    @property
    def writes_spans(self) -> bool:
        """Whether it writes only the hidden spans, as T5 does, and not the whole text."""
        return bool(self.task.noise and self.task.noise.kind == "spans")

    def _reserved_tokens(self) -> list[int]:
        """Return the tokens that no answer holds. The mask is not one if it opens each span."""
        reserved = self.tokenizer.reserved()
        if self.writes_spans:
            return [token for token in reserved if token != self.tokenizer.unk_id]
        return reserved

    def _detokenize(self, source: Tokens, written: list[int]) -> str:
        """Return the source's text with its masks filled in from the written tokens."""
        mask = self.tokenizer.unk_id
        shown = source[:-1].tolist()
        if mask in shown and not self.writes_spans:
            return self.tokenizer.decode(written)
        runs = groupby(written, key=lambda token: token == mask)
        spans = (list(run) for is_mask, run in runs if not is_mask)
        filled: list[int] = []
        for token in shown:
            filled += next(spans, []) if token == mask else [token]
        return self.tokenizer.decode(filled)


TASK = DocumentTask(
    name="denoise",
    noun="a denoiser",
    command="fill",
    examples=NoisedTexts,
    predictor=SpanFiller,
    likelihood_metrics=("loss", "accuracy"),
    defaults=UNSMOOTHED,
    heads=(SEQ2SEQ,),
    special_tokens=("mask",),
)
