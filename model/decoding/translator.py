"""A trained model with its vocabulary: text in, text out."""

import warnings
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load

from ... import InputError
from ..folder import ModelFolder
from ..network.packing import Packed, Tokens
from ..network.transformer import Transformer
from ..settings import DecodeSettings
from ..vocabulary import Vocabulary
from .cache import CachedDecoder
from .search import Hypothesis, Rules, beam_search

BATCH_TOKENS = {"cpu": 8192, "cuda": 32_768}  # input tokens times the beam
SENTENCE_ENDS = tuple(".!?;。！？।؟")


class Translation(NamedTuple):
    text: str
    score: float


class LongInputWarning(UserWarning):
    """A text had more tokens than the model reads at once, and was translated in parts."""

    def __init__(self, number: int, tokens: int, limit: int) -> None:
        self.number = number  # of the text among those given, from 1
        self.cause = f"{tokens} tokens, but the model reads {limit} at once; translated in parts"
        super().__init__(f"text {number}: {self.cause}")


class Translator:
    def __init__(self, model: Transformer, vocabulary: Vocabulary, decode: DecodeSettings) -> None:
        self.model, self.vocabulary, self.decode = model, vocabulary, decode
        blank = torch.zeros(vocabulary.size, dtype=torch.bool)
        blank[vocabulary.blank()] = True
        reserved = torch.tensor(vocabulary.reserved(), dtype=torch.int64)
        self.rules = Rules(vocabulary.end, reserved.to(model.device), blank.to(model.device))

    @classmethod
    def of(cls, folder: ModelFolder, decode: DecodeSettings, device: str | None = None) -> Self:
        vocabulary = Vocabulary(folder.vocabulary)
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to spend
            model = Transformer(folder.settings, vocabulary.size)
        model.load_state_dict(load(folder.weights))
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        return cls(model.to(device).eval(), vocabulary, decode)

    @classmethod
    def load(cls, path: Path, decode: DecodeSettings, device: str | None = None) -> Self:
        return cls.of(ModelFolder.open(path), decode, device)

    def using(self, decode: DecodeSettings) -> Self:
        """The same model with other decoding settings."""
        other = copy(self)
        other.decode = decode
        return other

    def translate(self, texts: Iterable[str], *, beam: int | None = None) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one."""
        return [best.text for best, *_ in self.n_best(texts, 1, beam=beam)]

    def n_best(
        self, texts: Iterable[str], n: int, *, beam: int | None = None
    ) -> list[list[Translation]]:
        """Up to n translations of each text with their scores, best first."""
        if isinstance(texts, str):
            raise InputError("Give a list of texts, not one text: translate([text]).")
        if n < 1 or (beam is not None and beam < 1):
            raise InputError("The beam and the number of translations must be at least 1.")
        decode = replace(self.decode, beam=max(n, beam or self.decode.beam))
        encoded = enumerate(self.vocabulary.encode(list(texts)), start=1)
        parts = [list(self._split(tokens, number)) for number, tokens in encoded]
        found = iter(self._search([part for text in parts for part in text], decode, n))
        return [self._join([next(found) for _ in text]) for text in parts]

    def _split(self, tokens: Tokens, number: int) -> Iterator[Tokens]:
        """No part for a blank text, several for one that is too long, and otherwise one."""
        limit = self.model.settings.max_length
        if len(tokens) > limit:
            warnings.warn(LongInputWarning(number, len(tokens), limit), stacklevel=4)
            while len(tokens) > limit // 2:  # half, to leave room for a longer translation
                cut = self._best_cut(tokens[: limit // 2].tolist())
                yield np.append(tokens[:cut], self.vocabulary.end)
                tokens = tokens[cut:]
        if len(tokens) > 1:
            yield tokens

    def _best_cut(self, tokens: list[int]) -> int:
        """After the last sentence, or else before the last word, or else before the last token."""
        pieces = self.vocabulary.pieces.id_to_piece(tokens)
        return max(
            range(1, len(pieces)),
            key=lambda at: (pieces[at - 1].endswith(SENTENCE_ENDS), pieces[at][0] == "▁", at),
        )

    def _join(self, parts: list[list[Hypothesis]]) -> list[Translation]:
        translations = [
            Translation(
                " ".join(self.vocabulary.decode(part.tokens) for part in same_rank),
                sum(part.score for part in same_rank),
            )
            for same_rank in zip(*parts, strict=False)
        ]
        return translations or [Translation("", 0.0)]

    @torch.inference_mode()
    def _search(
        self, sources: list[Tokens], decode: DecodeSettings, n: int
    ) -> list[list[Hypothesis]]:
        """Search in batches of like length, and answer in the order given."""
        model, results = self.model, dict[int, list[Hypothesis]]()
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        while order:
            room = BATCH_TOKENS[model.device.type] // (decode.beam * len(sources[order[0]])) or 1
            chosen, order = order[:room], order[room:]
            batch = [sources[index] for index in chosen]
            decoder = CachedDecoder(model, model.encode(Packed.of(batch, model.device)))
            longest = model.settings.max_length
            limits = [min(len(source) + decode.max_extra_tokens, longest) for source in batch]
            found = beam_search(decoder, limits, self.rules, decode, n)
            results.update(zip(chosen, found, strict=True))
        return [results[index] for index in range(len(sources))]
