"""A model of `transformers` at work on the hypotheses of a search, with the library's KV cache."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...kernels.cpu import log_softmax
from ...libraries import library
from .checkpoint import SEQ2SEQ, CheckpointConfig

BANNED = -1e4  # This logit is finite, since our own limit may yet force the end token.


class PretrainedDecoder:
    """Steps the library's model through a search, with one row for each hypothesis.

    A row opens with the decoder's start tokens or, in a decoder-only model, the whole prompt.
    """

    def __init__(
        self,
        module: Any,
        checkpoint: CheckpointConfig,
        vocab_size: int,
        sources: dict[str, Tensor],
        starts: Sequence[Sequence[int]],
    ) -> None:
        self.module = module
        self.vocab_size = vocab_size
        self.end_tokens = checkpoint.end_tokens
        self.memory: Tensor | None = None
        self.skipped = 1 if sources else 0  # A search's prefixes open with our end token.
        self.cache: Any = None
        self.cached_length = 0
        self.processors = _logits_processors(checkpoint.generation, module.device)
        self.parameters = inspect.signature(module.forward).parameters
        self.opening = torch.tensor(
            starts or [checkpoint.template.before], dtype=torch.int64, device=module.device
        )
        self.mask = sources.get("attention_mask", torch.ones_like(self.opening))
        if checkpoint.head == SEQ2SEQ:
            self._encode(sources)
        elif sources:  # The padding goes first, so that all prompts end in one place.
            order = self.mask.argsort(dim=1, stable=True)
            self.opening = sources["input_ids"].gather(1, order)
            self.mask = self.mask.gather(1, order)

    def _encode(self, sources: dict[str, Tensor]) -> None:
        """Run the encoder, and note the class in which the model expects its output back."""
        output = self.module.get_encoder()(**sources)
        self.memory = output.last_hidden_state
        self.encoder_output_class = type(output)

    def step(self, prefixes: Tensor) -> Tensor:
        """Return the log-probabilities (B, W, V) of the token after each prefix (B, W, T)."""
        written = prefixes.flatten(0, 1)[:, self.skipped :]
        self.sentences = len(prefixes)
        if len(written) > len(self.opening):  # There are several draws for each sentence.
            rows = torch.arange(len(written), device=written.device)
            self._select(rows // (len(written) // len(self.opening)))
        logits = self._next_logits(written).float()
        for processor in self.processors:
            logits = processor(self._seen(written), logits).clamp(min=BANNED)
        # A checkpoint may have more rows than tokens, or fewer.
        logits = F.pad(logits, (0, self.vocab_size - logits.shape[1]), value=-math.inf)
        log_p = log_softmax(logits.contiguous())
        if self.end_tokens:  # A search knows one end token, which stands for the likeliest.
            likeliest = log_p[:, self.end_tokens].amax(1)
            log_p[:, self.end_tokens] = -math.inf
            log_p[:, self.end_tokens[0]] = likeliest
        return log_p.view(*prefixes.shape[:2], -1)

    def _seen(self, written: Tensor) -> Tensor:
        """Return each row's tokens for the rules on repeats. Padding must not count as a word."""
        opening = self.opening
        if self.memory is None and opening.numel():
            first = opening.gather(1, self.mask.argmax(1, keepdim=True))
            opening = opening.where(self.mask.bool(), first)
        return torch.cat([opening, written], dim=1)

    def _next_logits(self, written: Tensor) -> Tensor:
        """Return the logits of each row's next token. Only what is not in the cache is read."""
        tokens = torch.cat([self.opening, written], dim=1)
        name = "cache" if "cache" in self.parameters else "past_key_values"
        arguments: dict[str, Any] = {"use_cache": True, name: self.cache}
        if self.memory is not None:
            encoded = self.encoder_output_class(last_hidden_state=self.memory)
            arguments |= {"encoder_outputs": encoded, "attention_mask": self.mask}
            arguments["decoder_input_ids"] = tokens[:, self.cached_length :]
        else:
            mask = torch.cat([self.mask, torch.ones_like(written)], dim=1)
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, self.cached_length :]
            optional = {"position_ids": positions, "logits_to_keep": 1}
            arguments |= {key: optional[key] for key in optional if key in self.parameters}
            arguments |= {"input_ids": tokens[:, self.cached_length :], "attention_mask": mask}
        output = self.module(**arguments)
        self.cache = output.get(name)
        self.cached_length = 0 if self.cache is None else tokens.shape[1]
        logits: Tensor = output.logits[:, -1]
        return logits

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        """Go on with these sentences and these hypotheses, and rearrange the cache to match."""
        cache = self.cache
        if (len(sentences), len(hypotheses)) != (self.sentences, len(self.opening)):
            self._select(hypotheses)
        elif len(hypotheses) == len(sentences):  # Nothing moves in a greedy search.
            return
        else:  # A sentence's hypotheses all hold the same of the encoder's keys and values.
            cache = getattr(cache, "self_attention_cache", cache)
        if cache is not None:
            cache.reorder_cache(hypotheses)

    def _select(self, rows: Tensor) -> None:
        """Keep these rows of the opening tokens, of the mask and of the encoder's output."""
        self.opening = self.opening[rows]
        self.mask = self.mask[rows]
        self.memory = None if self.memory is None else self.memory[rows]


class UncachedDecoder(PretrainedDecoder):
    """Reads each hypothesis whole at every step. That is slow, and suits any causal model.

    It is for architectures whose cache cannot be reordered, or that cannot be padded on the left.
    """

    def _encode(self, sources: dict[str, Tensor]) -> None:
        """Keep the sources' tokens in the place of the encoder's output."""
        self.memory = sources["input_ids"]

    def _next_logits(self, written: Tensor) -> Tensor:
        """Return the logits of each row's next token. Prompts of one length are read together."""
        tokens = torch.cat([self.opening, written], dim=1)
        if self.memory is not None:
            return self._last_logits(self.memory, self.mask, decoder_input_ids=tokens)
        paddings = (self.mask == 0).sum(1)
        by_padding = []
        for padding in sorted(set(paddings.tolist())):
            unpadded = tokens[paddings == padding, padding:]
            by_padding.append(self._last_logits(unpadded, torch.ones_like(unpadded)))
        return torch.cat(by_padding)[paddings.argsort(stable=True).argsort()]

    def _last_logits(self, tokens: Tensor, mask: Tensor, **arguments: Any) -> Tensor:
        """Run the model without a cache, and return the logits at its last position."""
        if "logits_to_keep" in self.parameters:
            arguments["logits_to_keep"] = 1
        output = self.module(input_ids=tokens, attention_mask=mask, use_cache=False, **arguments)
        logits: Tensor = output.logits[:, -1]
        return logits


def _logits_processors(generation: dict[str, Any], device: torch.device) -> list[Any]:
    """Return the library's processors for the generation settings that change even greedy text."""
    transformers = library()
    processors = []
    penalty = generation.get("repetition_penalty") or 1
    if penalty != 1:
        processors.append(transformers.RepetitionPenaltyLogitsProcessor(float(penalty)))
    if size := generation.get("no_repeat_ngram_size"):
        processors.append(transformers.NoRepeatNGramLogitsProcessor(size))
    if min_length := generation.get("min_length"):
        end = generation["eos_token_id"]
        processors.append(transformers.MinLengthLogitsProcessor(min_length, end, device))
    return processors
