"""Denoising, as in BART and T5: filling in each `<mask>` of a text with a span of tokens."""

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ..settings import NoiseSettings
from ..tokens import Example, Tokens
from .base import UNSMOOTHED, NewRng, Row, Task
from .masked_lm import Filler, MaskedTexts
from .predictor import Seq2SeqPredictor


class NoisedTexts(MaskedTexts):
    def example(self, row: Row, new_rng: NewRng) -> Example:
        """The text with one mask for each span; and the whole text, or each span after a mask."""
        noise = self.task.noise or NoiseSettings()
        (tokens,), mask, random = row, self.tokenizer.unk_id, new_rng()
        hidden = self.count_hidden(tokens, random)
        gaps = len(tokens) - hidden  # before, between and after the tokens that stay
        count = int(np.clip(round(hidden / noise.span), 1, min(hidden, gaps)))
        ends = np.append(np.sort(random.choice(hidden - 1, count - 1, replace=False)) + 1, hidden)
        firsts = np.append(0, ends[:-1])  # like `ends`, counted among the hidden tokens alone
        kept_before = np.sort(random.choice(gaps, count, replace=False))
        places = np.arange(hidden) + np.repeat(kept_before, ends - firsts)
        shown = np.insert(np.delete(tokens, places), kept_before, mask)
        if noise.kind == "infilling":
            return shown, tokens
        spans = np.insert(tokens[places], firsts, mask)
        return shown, np.append(spans[: self.max_length - 1], tokens[-1])

    @staticmethod
    def noise_for(asked: NoiseSettings) -> NoiseSettings:
        return replace(asked, rate=asked.share)


class SpanFiller(Filler, Seq2SeqPredictor):
    def __init__(self, task: Task, *others: Any) -> None:
        super().__init__(task, *others)
        self.writes_spans = bool(task.noise and task.noise.kind == "spans")
        if self.writes_spans:  # each of which begins with a mask
            self.reserved = [token for token in self.reserved if token != self.tokenizer.unk_id]

    def _text(self, source: Tokens, written: list[int]) -> str:
        mask, shown = self.tokenizer.unk_id, source[:-1].tolist()
        if mask in shown and not self.writes_spans:
            return self.tokenizer.decode(written)
        spans = (list(run) for is_mask, run in groupby(written, mask.__eq__) if not is_mask)
        parts = (next(spans, []) if token == mask else [token] for token in shown)
        return self.tokenizer.decode([token for part in parts for token in part])


TASK = Task(
    name="denoise",
    noun="a denoiser",
    command="fill",
    reads="documents",
    examples=NoisedTexts,
    predictor=SpanFiller,
    likelihood_metrics=("loss", "accuracy"),
    defaults=UNSMOOTHED,
    has_targets=False,
)
