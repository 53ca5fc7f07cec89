"""Translating with a Hugging Face export by the library's own search, in order to score it."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...description import ModelDescription
from ...libraries import library
from ...search.lengths import RUNAWAY_RATIO, is_looping
from ...search.searcher import Searcher
from ...settings import DecodeSettings
from ...tokens import Hypothesis, Tokens
from ...translation.translator import Translator
from ...vocabulary.marian import MARIAN_FILES, MarianVocabulary
from ..transformers.library import quietly

SENTENCES_AT_ONCE = 32


def open_export(path: Path, model: ModelDescription, device: str) -> Translator:
    """Load the Marian or Pegasus folder that a model was exported to, as a translator.

    Text is handled as for the model itself, so a long source is split, and never cut short.
    """
    vocabulary = MarianVocabulary({name: (path / name).read_bytes() for name in MARIAN_FILES})
    searcher = GenerateSearcher(path, model.max_length, device)
    translator = Translator(model.task, searcher, vocabulary.tokenizer(), model.decode)
    translator.source = model.source
    translator.target = model.target
    translator.directions = model.directions
    return translator


class GenerateSearcher(Searcher):
    """The library's `generate`, with the generation settings that the folder holds."""

    def __init__(self, path: Path, max_length: int, device: str) -> None:
        with quietly():
            self.module = library().AutoModelForSeq2SeqLM.from_pretrained(path).to(device)
        self.max_length = max_length

    def search(
        self, sources: list[Tokens], decode: DecodeSettings, n: int
    ) -> list[list[Hypothesis]]:
        """Return the best hypothesis for each source, whatever n is. It has no score."""
        by_length = sorted(range(len(sources)), key=lambda index: len(sources[index]))
        best: dict[int, Hypothesis] = {}
        for start in range(0, len(by_length), SENTENCES_AT_ONCE):
            indices = by_length[start : start + SENTENCES_AT_ONCE]
            hypotheses = self._generate([sources[index] for index in indices], decode)
            best.update(zip(indices, hypotheses, strict=True))
        return [[best[index]] for index in range(len(sources))]

    def _generate(self, sources: list[Tokens], decode: DecodeSettings) -> list[Hypothesis]:
        """Pad one batch of sources, and return what the library writes for each."""
        config = self.module.config
        rows = [torch.as_tensor(source, dtype=torch.int64) for source in sources]
        input_ids = torch.nn.utils.rnn.pad_sequence(rows, True, config.pad_token_id)
        input_ids = input_ids.to(self.module.device)
        soft_limit = input_ids.shape[1] + decode.max_extra_tokens
        written = self.module.generate(
            input_ids=input_ids,
            attention_mask=input_ids != config.pad_token_id,
            max_length=min(RUNAWAY_RATIO * soft_limit, self.max_length) + 1,
            stopping_criteria=[partial(_looping_rows, soft_limit)],
        )
        dropped = config.pad_token_id, config.eos_token_id
        return [
            Hypothesis([token for token in row if token not in dropped], 0.0)
            for row in written[:, 1:].tolist()
        ]


def _looping_rows(soft_limit: int, tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    """Return which hypotheses are to end: those that loop, once they are past the soft limit."""
    is_past = tokens.shape[1] > soft_limit
    return torch.tensor([is_past and is_looping(row) for row in tokens.tolist()]).to(tokens.device)
