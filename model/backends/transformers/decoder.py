"""A model of `transformers` at work on the hypotheses of a search, with the library's KV cache."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...kernels.cpu import log_softmax
from .definition import SEQ2SEQ, Definition
from .library import library

BANNED = -1e4  # a finite logit, since our own limit may yet force the end token


class PretrainedDecoder:
    """Each hypothesis is a row. It opens with a lead: the start tokens, or the whole prompt."""

    def __init__(
        self,
        module: Any,
        definition: Definition,
        vocab_size: int,
        sources: dict[str, Tensor],
        starts: Sequence[Sequence[int]],
    ) -> None:
        self.module, self.vocab_size, self.memory = module, vocab_size, None
        self.skipped = int(bool(sources))  # a search's prefixes open with our end token
        self.cache: Any = None
        self.cached_length, self.rules = 0, _rules(definition.generation, module.device)
        self.parameters = inspect.signature(module.forward).parameters
        self.lead = torch.tensor(
            starts or [definition.frame.before], dtype=torch.int64, device=module.device
        )
        self.mask = sources.get("attention_mask", torch.ones_like(self.lead))
        if definition.head == SEQ2SEQ:
            self.memory = module.get_encoder()(**sources)[0]
        elif sources:  # with the padding first, so that all prompts end in one place
            order = self.mask.argsort(dim=1, stable=True)
            self.lead, self.mask = sources["input_ids"].gather(1, order), self.mask.gather(1, order)

    def step(self, prefixes: Tensor) -> Tensor:
        written, self.sentences = prefixes.flatten(0, 1)[:, self.skipped :], len(prefixes)
        if len(written) > len(self.lead):  # several draws for each sentence
            rows = torch.arange(len(written), device=written.device)
            self._select(rows // (len(written) // len(self.lead)))
        tokens = torch.cat([self.lead, written], dim=1)
        name = "cache" if "cache" in self.parameters else "past_key_values"
        arguments: dict[str, Any] = {"use_cache": True, name: self.cache}
        if self.memory is not None:
            arguments |= {"encoder_outputs": (self.memory,), "attention_mask": self.mask}
            arguments["decoder_input_ids"] = tokens[:, self.cached_length :]
        else:
            mask = torch.cat([self.mask, torch.ones_like(written)], dim=1)
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, self.cached_length :]
            optional = {"position_ids": positions, "logits_to_keep": 1}
            arguments |= {key: each for key, each in optional.items() if key in self.parameters}
            arguments |= {"input_ids": tokens[:, self.cached_length :], "attention_mask": mask}
        output = self.module(**arguments)
        self.cache = output.get(name)
        self.cached_length = 0 if self.cache is None else tokens.shape[1]
        logits = output.logits[:, -1].float()
        for rule in self.rules:
            logits = rule(tokens, logits).clamp(min=BANNED)
        # A checkpoint may have more rows than tokens, or fewer.
        logits = F.pad(logits, (0, self.vocab_size - logits.shape[1]), value=-math.inf)
        return log_softmax(logits.contiguous()).view(*prefixes.shape[:2], -1)

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        cache = self.cache
        if (len(sentences), len(hypotheses)) != (self.sentences, len(self.lead)):
            self._select(hypotheses)
        elif len(hypotheses) == len(sentences):  # greedy search, in which nothing moves
            return
        else:  # a sentence's hypotheses all hold the same of the encoder's keys and values
            cache = getattr(cache, "self_attention_cache", cache)
        if cache is not None:
            cache.reorder_cache(hypotheses)

    def _select(self, rows: Tensor) -> None:
        self.lead, self.mask = self.lead[rows], self.mask[rows]
        self.memory = None if self.memory is None else self.memory[rows]


def _rules(generation: dict[str, Any], device: torch.device) -> list[Any]:
    """Those of a checkpoint's generation settings that change even its greedy text."""
    rules, kinds = [], library()
    if (penalty := generation.get("repetition_penalty") or 1) != 1:
        rules.append(kinds.RepetitionPenaltyLogitsProcessor(float(penalty)))
    if size := generation.get("no_repeat_ngram_size"):
        rules.append(kinds.NoRepeatNGramLogitsProcessor(size))
    if least := generation.get("min_length"):
        rules.append(kinds.MinLengthLogitsProcessor(least, generation["eos_token_id"], device))
    return rules
