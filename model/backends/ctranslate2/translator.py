"""Translating with a CTranslate2 export. This needs no PyTorch."""

import ctypes
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .... import InputError
from ...folder import ModelFolder
from ...search.lengths import LengthLimit
from ...settings import DecodeSettings
from ...tokens import FinishReason, Hypothesis, Tokens
from ...translation.translator import TextTranslator
from ...vocabulary.files import FILE, PAIRED_FILES, pack, unpack
from ...vocabulary.tokenizer import load_tokenizer
from ..transformers.definition import Definition, Frame
from ..transformers.library import need

FORMAT = 3  # 2 adds a checkpoint's frame and tokenizer, and 3 the directions
ABOUT = "attnflow.json"  # what CTranslate2's own files do not say
BATCH_TOKENS = 4096  # input tokens times the beam
CUBLAS = "libcublas.so.12"  # CTranslate2 loads it at its first translation; PyTorch brings 13


def _has_cublas() -> bool:
    try:
        return bool(ctypes.CDLL(CUBLAS))
    except OSError:
        return False


def describe(folder: ModelFolder, decode: DecodeSettings, path: Path) -> None:
    about = {
        "format": 1,
        "source": folder.source,
        "target": folder.target,
        "max_length": folder.settings.max_length,
        "decode": asdict(decode),
    }
    if folder.settings.is_pretrained:
        frame, files = Definition.of(folder.code).frame, list(unpack(folder.vocabulary))
        about |= {"format": 2, "frame": asdict(frame), "tokenizer": files}
    if folder.directions:
        about |= {"format": 3, "directions": folder.directions}
    (path / ABOUT).write_text(json.dumps(about, indent=2))


class ExportedTranslator(TextTranslator):
    def __init__(
        self, path: Path, decode: DecodeSettings | None = None, device: str | None = None
    ) -> None:
        """Without `decode`, the settings are those that the model was exported with."""
        need("ctranslate2", "ctranslate2")
        import ctranslate2

        kind, _, index = (device or "auto").partition(":")
        if kind == "cuda" and not _has_cublas():
            raise InputError(
                'CTranslate2 needs cuBLAS 12 for a GPU. Install it, or pass device="cpu".'
            )
        if kind != "cpu" and not _has_cublas():
            kind, index = "cpu", ""
        try:
            about = json.loads((path / ABOUT).read_text())
            if about["format"] > FORMAT:
                raise ValueError(f"it has format {about['format']}. Upgrade attnflow")
            self.source, self.target = about["source"], about["target"]
            self.directions = [(source, target) for source, target in about.get("directions", ())]
            self.max_length = about["max_length"]
            self.decode = decode or DecodeSettings(**about["decode"])
            names = PAIRED_FILES if (path / PAIRED_FILES[0]).exists() else (FILE,)
            names, self.frame = about.get("tokenizer", names), Frame(**about.get("frame", {}))
            self.tokenizer = load_tokenizer(pack({n: (path / n).read_bytes() for n in names}))
            self.engine = ctranslate2.Translator(str(path), kind, device_index=int(index or 0))
        except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path}: cannot load this CTranslate2 export: {error}.") from None
        self.ids = {piece: token for token, piece in enumerate(self.tokenizer.vocabulary())}
        self.forced = self.frame.start[1:]  # what opens every answer, such as a language's code
        reserved = (token for token in self.tokenizer.reserved() if token not in self.forced)
        self.reserved = [[piece] for piece in self.tokenizer.pieces(reserved)]

    def search(
        self, sources: list[Tokens], decode: DecodeSettings, n: int
    ) -> list[list[Hypothesis]]:
        if decode.temperature:  # its draws would depend on the batch, and not on the seed alone
            raise InputError("A CTranslate2 export cannot sample. Use the model it was made from.")
        limits = [LengthLimit.of(source.tolist(), self.max_length, decode) for source in sources]
        # CTranslate2 cannot end a loop, so only what has neither ended nor looped gets more room.
        length = max((min(limit.soft, limit.hard) for limit in limits), default=1)
        found: dict[int, list[Hypothesis]] = {}
        while left := [index for index in range(len(sources)) if index not in found]:
            results = self._translated([sources[index] for index in left], decode, length)
            for index, result in zip(left, results, strict=True):
                if ranked := self._ranked(result, limits[index], decode):
                    found[index] = ranked[:n]
            length = min(4 * length, max(limits[index].hard for index in left))
        return [found[index] for index in range(len(sources))]

    def _translated(self, sources: list[Tokens], decode: DecodeSettings, length: int) -> Any:
        """CTranslate2's results, of so many tokens at most. It does not force the end token."""
        forced = self.tokenizer.pieces(self.forced)
        return self.engine.translate_batch(
            [self.tokenizer.pieces(self.frame.around(source).tolist()) for source in sources],
            [forced] * len(sources) if forced else None,
            batch_type="tokens",
            max_batch_size=max(1, BATCH_TOKENS // decode.beam),
            beam_size=decode.beam,
            num_hypotheses=decode.beam,
            length_penalty=decode.length_penalty,
            suppress_sequences=self.reserved,
            max_input_length=0,  # never cut short
            max_decoding_length=length + len(forced),
            return_scores=True,
            return_end_token=True,
        )

    def log_probs(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        scored = self.engine.score_batch(
            [self.tokenizer.pieces(self.frame.around(source).tolist()) for source in sources],
            [self.tokenizer.pieces([*self.forced, *target[:-1].tolist()]) for target in targets],
            max_input_length=0,
        )
        return [each.log_probs[len(self.forced) :] for each in scored]

    def _ranked(self, result: Any, limit: LengthLimit, decode: DecodeSettings) -> list[Hypothesis]:
        """The hypotheses, best first, or none if the best has more to write."""
        scored = []
        for pieces, score in zip(result.hypotheses, result.scores, strict=True):
            if decode.penalty_form == "gnmt":  # CTranslate2 has only the other form
                score *= math.pow(6 * len(pieces) / (5 + len(pieces)), decode.length_penalty)
            scored.append(([self.ids[piece] for piece in pieces[len(self.forced) :]], score))
        ranked = []
        for tokens, score in sorted(scored, key=lambda each: -each[1]):
            if ending := self._ending(tokens, limit):
                length, reason = ending
                ranked.append(Hypothesis(tokens[:length], score, reason))
            elif not ranked:
                return []
        return ranked

    def _ending(self, tokens: list[int], limit: LengthLimit) -> tuple[int, FinishReason] | None:
        """After how many of these tokens our own search would have ended, and why."""
        has_ended = tokens[-1:] == [self.tokenizer.eos_id]
        for length in range(min(limit.soft, limit.hard) - 1, len(tokens) - has_ended):
            if reason := limit.reason_to_end(tokens[:length]):
                return length, reason
        return (len(tokens) - 1, "end") if has_ended else None
