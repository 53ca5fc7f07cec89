"""Translating with a CTranslate2 export. This needs no PyTorch."""

import json
import math
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from ... import InputError
from ..settings import DecodeSettings
from ..vocabulary import FILE, PAIRED_FILES, Vocabulary, pack
from .formats import require

FORMAT = 1
ABOUT = "attnflow.json"  # what CTranslate2's own files do not say
BATCH_TOKENS = 4096  # input tokens times the beam


class Scored(NamedTuple):
    text: str
    score: float


class ExportedTranslator:
    """`Translator`'s interface on CTranslate2's search."""

    def __init__(
        self, path: Path, decode: DecodeSettings | None = None, device: str | None = None
    ) -> None:
        """Without `decode`, the settings are those that the model was exported with."""
        require("ctranslate2", "ctranslate2")
        import ctranslate2

        kind, _, index = (device or "auto").partition(":")
        try:
            about = json.loads((path / ABOUT).read_text())
            if about["format"] > FORMAT:
                raise ValueError(f"it has format {about['format']}. Upgrade attnflow")
            self.source: str = about["source"]
            self.target: str = about["target"]
            self.max_length: int = about["max_length"]
            self.decode = decode or DecodeSettings(**about["decode"])
            names = PAIRED_FILES if (path / PAIRED_FILES[0]).exists() else (FILE,)
            self.vocabulary = Vocabulary(pack({name: (path / name).read_bytes() for name in names}))
            self.engine = ctranslate2.Translator(str(path), kind, device_index=int(index or 0))
        except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path}: cannot load this CTranslate2 export: {error}.") from None
        self.reserved = [
            self.vocabulary.pieces.id_to_piece([t]) for t in self.vocabulary.reserved()
        ]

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
    ) -> list[list[Scored]]:
        """Up to n translations of each text with their scores, best first."""
        if isinstance(texts, str):
            raise InputError("Give a list of texts, not one text: translate([text]).")
        if n < 1 or (beam is not None and beam < 1):
            raise InputError("The beam and the number of translations must be at least 1.")
        decode = replace(self.decode, beam=max(n, beam or self.decode.beam))
        parts = [
            list(self._split(row[:-1].tolist())) for row in self.vocabulary.encode(list(texts))
        ]
        found = iter(self._search([part for text in parts for part in text], decode))
        return [_join([next(found)[:n] for _ in text]) for text in parts]

    def _split(self, tokens: list[int]) -> Iterator[list[str]]:
        """No part for a blank text, and several, cut between words, for one that is too long."""
        pieces, most = self.vocabulary.pieces.id_to_piece(tokens), self.max_length // 2
        if len(pieces) >= self.max_length:
            while len(pieces) > most:
                cut = max(range(1, most), key=lambda at: (pieces[at][0] == "▁", at))
                yield pieces[:cut]
                pieces = pieces[cut:]
        if pieces:
            yield pieces

    def _search(self, sources: list[list[str]], decode: DecodeSettings) -> list[list[Scored]]:
        limits = [min(len(s) + decode.max_extra_tokens, self.max_length - 1) for s in sources]
        results = self.engine.translate_batch(
            sources,
            batch_type="tokens",
            max_batch_size=max(1, BATCH_TOKENS // decode.beam),
            beam_size=decode.beam,
            num_hypotheses=decode.beam,
            length_penalty=decode.length_penalty,
            suppress_sequences=self.reserved,
            max_input_length=0,  # never cut short
            max_decoding_length=max(limits, default=1),
            return_scores=True,
            return_end_token=True,
        )
        return [self._ranked(*each, decode) for each in zip(results, limits, strict=True)]

    def _ranked(self, result: Any, limit: int, decode: DecodeSettings) -> list[Scored]:
        ranked = []
        for pieces, score in zip(result.hypotheses, result.scores, strict=True):
            if decode.penalty_form == "gnmt":  # CTranslate2 has only the other form
                score *= math.pow(6 * len(pieces) / (5 + len(pieces)), decode.length_penalty)
            tokens = self.vocabulary.pieces.piece_to_id(pieces[:limit])
            ranked.append(Scored(self.vocabulary.decode(tokens), score))
        return sorted(ranked, key=lambda each: -each.score)


def _join(parts: list[list[Scored]]) -> list[Scored]:
    joined = [
        Scored(" ".join(part.text for part in same_rank), sum(part.score for part in same_rank))
        for same_rank in zip(*parts, strict=False)
    ]
    return joined or [Scored("", 0.0)]
