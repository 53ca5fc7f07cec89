"""Translating with a Hugging Face export, as its users will: to score it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from ...data.text.languages import closest
from ...data.text.normalization import tidy
from ..search.lengths import RUNAWAY_RATIO, is_looping
from ..vocabulary.directions import Direction

SENTENCES_AT_ONCE = 32


def load(
    path: Path, max_extra_tokens: int, device: str
) -> Callable[[list[str], Direction], list[str]]:
    library: Any = transformers
    tokenizer = library.AutoTokenizer.from_pretrained(path)
    model = library.AutoModelForSeq2SeqLM.from_pretrained(path).to(device)
    return partial(_translate, model, tokenizer, max_extra_tokens)


def _translate(
    model: Any, tokenizer: Any, max_extra_tokens: int, texts: list[str], direction: Direction
) -> list[str]:
    """The search is the folder's own. Of a text that is too long, only the start is translated."""
    texts, translations = list(map(tidy, texts)), dict[int, str]()
    codes = [code.strip("<>") for code in tokenizer.supported_language_codes]
    if len(codes) > 1 and (code := closest(direction[1], codes)):
        texts = [f">>{code}<< {text}" if text and text[:2] != ">>" else text for text in texts]
    order = sorted(filter(texts.__getitem__, range(len(texts))), key=lambda at: len(texts[at]))
    for start in range(0, len(order), SENTENCES_AT_ONCE):
        chosen = order[start : start + SENTENCES_AT_ONCE]
        batch = tokenizer(
            [texts[at] for at in chosen], padding=True, truncation=True, return_tensors="pt"
        )
        soft_limit = batch.input_ids.shape[1] + max_extra_tokens
        tokens = model.generate(
            **batch.to(model.device),
            max_length=min(RUNAWAY_RATIO * soft_limit, tokenizer.model_max_length) + 1,
            stopping_criteria=[partial(_looping_rows, soft_limit)],
        )
        found = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        translations.update(zip(chosen, map(tidy, found), strict=True))
    return [translations.get(at, "") for at in range(len(texts))]


def _looping_rows(soft_limit: int, tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    """Which hypotheses are to end: those that loop, once they are past the soft limit."""
    is_past = tokens.shape[1] > soft_limit
    return torch.tensor([is_past and is_looping(row) for row in tokens.tolist()]).to(tokens.device)
