"""A language model, continuing a text."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ... import InputError
from ..attention_maps import AttentionMaps
from ..decoding.cache import Prefix
from ..decoding.sampling import draw
from ..network.packing import Packing
from ..network.transformer import Transformer
from ..tokens import Tokens
from .answering import Answer, TextModel, listed
from .examples import Windows


class Context:
    """The tokens that the model can still see, with their keys and values."""

    def __init__(self, model: Transformer) -> None:
        self.model, self.tokens, self.cache = model, list[int](), Prefix()

    @torch.inference_mode()
    def after(self, new: list[int]) -> Tensor:
        """The log-probabilities (V,) of the next token. All but the first call give one token."""
        limit, self.tokens = self.model.settings.max_length, self.tokens + new
        if len(self.tokens) > limit:
            # Keys are tied to their positions, so a window that moves must be read again. It moves
            # by a quarter, to do that rarely.
            self.tokens = new = self.tokens[-(3 * limit // 4) :]
            self.cache = Prefix()
        self.cache.begin(Packing(1, len(new)))
        tokens = torch.tensor(new, device=self.model.device)
        positions = torch.arange(len(self.tokens), device=self.model.device)[-len(new) :]
        states = self.model.decoder(self.model.embedding(tokens, positions), self.cache)
        return self.model.logits(states[-1]).float().log_softmax(0)


class Generator(TextModel):
    examples: Windows

    def generate(self, prompts: Iterable[str]) -> list[str]:
        """What follows each prompt, without the prompt. An empty one starts a document."""
        return self.predict(prompts)

    def stream(self, prompt: str = "") -> Iterator[str]:
        """The same for one prompt, piece by piece as it is written."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for token, _ in self._written(self._tokens(prompt, 1)):
            if text := decoder.decode(self.vocabulary.spelling(token)):
                yield text

    def n_best(self, texts: Iterable[str], n: int) -> list[list[Answer]]:
        """n draws for each prompt, with their log-probabilities."""
        return self._answers([self._tokens(text, 1) for text in listed(texts, n)], n)

    def attention(self, text: str, answer: str | None = None, /) -> AttentionMaps:
        """While the model reads a text."""
        tokens = self._to_draw(text + (answer or ""))
        if len(tokens) > self.max_length:
            raise InputError(
                f"The text has {len(tokens)} tokens, but the model reads {self.max_length}."
            )
        return self._maps((np.array([self.vocabulary.end]), tokens), answer or "", None, tokens)

    def _tokens(self, text: str, number: int) -> Tokens:
        return np.array(list(chain(*self.examples.lines(text))) or [self.vocabulary.end])

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        def answer(prompt: Tokens, attempt: int) -> Answer:
            tokens, scores = zip(*self._written(prompt, attempt), strict=True)
            text = b"".join(map(self.vocabulary.spelling, tokens))
            return Answer(
                codecs.getincrementaldecoder("utf-8")("replace").decode(text), sum(scores)
            )

        draws = range(n if self.decode.temperature else 1)
        return [sorted((answer(p, i) for i in draws), key=lambda a: -a.score) for p in texts]

    def _written(self, prompt: Tokens, attempt: int = 0) -> Iterator[tuple[int, float]]:
        """Tokens with their log-probabilities, up to the end of the document: at least one."""
        decode, end, new = self.decode, self.vocabulary.end, prompt.tolist()
        context, random = Context(self.model), np.random.default_rng([decode.seed, attempt, *new])
        reserved = self.vocabulary.reserved()
        for count in range(decode.max_tokens or self.max_length):
            log_p = context.after(new).clone()
            log_p[reserved if count else [*reserved, end]] = -torch.inf
            chosen = draw(log_p, decode, random.random(1)) if decode.temperature else log_p.argmax()
            if (token := int(chosen)) == end:
                return
            yield token, float(log_p[token])
            new = [token]
