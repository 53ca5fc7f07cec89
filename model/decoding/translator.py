"""A trained model with its vocabulary: text in, text out."""

from copy import copy, deepcopy
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import torch

from ... import InputError
from ..attention_maps import AttentionMaps
from ..folder import ModelFolder
from ..network.families import stored_network
from ..network.packing import Packed
from ..network.transformer import Transformer
from ..settings import DecodeSettings
from ..tokens import Tokens
from ..vocabulary import Vocabulary
from .cache import CachedDecoder, Ensemble
from .sampling import sample
from .search import Rules, beam_search
from .streams import side_by_side
from .text import Hypothesis, LongInputWarning, TextTranslator, Translation

__all__ = ["LongInputWarning", "Translation", "Translator"]

BATCH_TOKENS = {"cpu": 8192, "cuda": 32_768}  # input tokens times the beam


class Translator(TextTranslator):
    def __init__(self, model: Transformer, vocabulary: Vocabulary, decode: DecodeSettings) -> None:
        self.model, self.vocabulary, self.decode = model, vocabulary, decode
        self.partners: list[Transformer] = []  # the other members of an ensemble
        self.max_length = model.settings.max_length
        blank = torch.zeros(vocabulary.size, dtype=torch.bool)
        blank[vocabulary.blank()] = True
        reserved = torch.tensor(vocabulary.reserved(), dtype=torch.int64)
        self.rules = Rules(vocabulary.end, reserved.to(model.device), blank.to(model.device))

    @classmethod
    def of(cls, folder: ModelFolder, decode: DecodeSettings, device: str | None = None) -> Self:
        folder.task.require("translate")
        translator = cls(stored_network(folder, device), Vocabulary(folder.vocabulary), decode)
        translator.source, translator.target = folder.source, folder.target
        return translator

    @classmethod
    def load(cls, path: Path, decode: DecodeSettings, device: str | None = None) -> Self:
        return cls.of(ModelFolder.open(path), decode, device)

    def on(self, device: str) -> Self:
        moved = copy(self)
        moved.model, *moved.partners = (
            each if each.device == torch.device(device) else deepcopy(each).to(device)
            for each in (self.model, *self.partners)
        )
        moved.rules = Rules(
            self.rules.end, self.rules.reserved.to(device), self.rules.blank.to(device)
        )
        return moved

    def ensemble(self, other: "Translator") -> Self:
        """Both models as one, which takes the mean of their probabilities."""
        tokens = list(range(self.vocabulary.size))
        mine, theirs = (each.vocabulary.pieces for each in (self, other))
        if len(theirs) != len(mine) or theirs.id_to_piece(tokens) != mine.id_to_piece(tokens):
            raise InputError("The models of an ensemble must have the same vocabulary.")
        if (self.source, self.target) != (other.source, other.target):
            raise InputError("The models of an ensemble must translate in the same direction.")
        both = copy(self)
        both.partners = [*self.partners, other.model, *other.partners]
        both.max_length = min(self.max_length, other.max_length)
        return both

    def attention(self, text: str, translation: str | None = None) -> AttentionMaps:
        """Each layer's weights as (heads, queries, keys), for this translation or else its own."""
        from .watching import attention_maps

        return attention_maps(self, text, translation)

    def _search(
        self, sources: list[Tokens], decode: DecodeSettings, n: int
    ) -> list[list[Hypothesis]]:
        """Search in batches of like length, and answer in the order given."""
        width, device = n if decode.temperature else decode.beam, self.model.device.type
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        groups = []
        while order:
            room = BATCH_TOKENS[device] // (width * len(sources[order[0]])) or 1
            groups.append(order[:room])
            order = order[room:]
        found = (side_by_side if device == "cpu" else map)(
            lambda group: self._batch([sources[index] for index in group], decode, n), groups
        )
        results = dict(zip(chain(*groups), chain(*found), strict=True))
        return [results[index] for index in range(len(sources))]

    @torch.inference_mode()
    def _batch(self, batch: list[Tokens], decode: DecodeSettings, n: int) -> list[list[Hypothesis]]:
        packed = Packed.of(batch, self.model.device)
        members = [CachedDecoder(m, m.encode(packed)) for m in (self.model, *self.partners)]
        decoder = Ensemble(members) if self.partners else members[0]
        most = min(self.max_length, decode.max_tokens + 1 if decode.max_tokens else self.max_length)
        limits = [min(len(source) + decode.max_extra_tokens, most) for source in batch]
        if not decode.temperature:
            return beam_search(decoder, limits, self.rules, decode, n)
        generators = [np.random.default_rng([decode.seed, *source.tolist()]) for source in batch]
        return sample(decoder, limits, self.rules, decode, generators, n)
