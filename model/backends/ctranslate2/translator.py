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
from ...search.searcher import Searcher
from ...settings import DecodeSettings
from ...tasks import TRANSLATE
from ...tokens import FinishReason, Hypothesis, Tokens
from ...translation.translator import Translator
from ...vocabulary.files import FILE, PAIRED_FILES, pack, unpack
from ...vocabulary.tokenizer import Tokenizer, load_tokenizer
from ..transformers.definition import Definition, Frame
from ..transformers.library import need

FORMAT = 3  # 2 adds a checkpoint's frame and tokenizer, and 3 the directions
ABOUT = "attnflow.json"  # what CTranslate2's own files do not say
BATCH_TOKENS = 4096  # input tokens times the beam
CUBLAS = "libcublas.so.12"  # CTranslate2 loads it at its first translation; PyTorch brings 13


def _has_cublas() -> bool:
    """Whether the library that CTranslate2 needs for a GPU can be loaded."""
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


class ExportedTranslator(Translator):
    """A translator that is read from the folder of a CTranslate2 export."""

    def __init__(
        self, path: Path, decode: DecodeSettings | None = None, device: str | None = None
    ) -> None:
        """Without `decode`, the settings are those that the model was exported with."""
        try:
            about = json.loads((path / ABOUT).read_text())
            if about["format"] > FORMAT:
                raise ValueError(f"it has format {about['format']}. Upgrade attnflow")
            self.source, self.target = about["source"], about["target"]
            self.directions = [(source, target) for source, target in about.get("directions", ())]
            max_length = about["max_length"]
            decode = decode or DecodeSettings(**about["decode"])
            names = PAIRED_FILES if (path / PAIRED_FILES[0]).exists() else (FILE,)
            names, frame = about.get("tokenizer", names), Frame(**about.get("frame", {}))
            tokenizer = load_tokenizer(pack({n: (path / n).read_bytes() for n in names}))
        except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path}: cannot load this CTranslate2 export: {error}.") from None
        searcher = CTranslate2Searcher(path, tokenizer, frame, max_length, device)
        super().__init__(TRANSLATE, searcher, tokenizer, decode)


def _load_engine(path: Path, device: str | None) -> Any:
    """Load an export with CTranslate2: on a GPU if one can be used, unless a device is named."""
    need("ctranslate2", "ctranslate2")
    import ctranslate2

    kind, _, index = (device or "auto").partition(":")
    if kind == "cuda" and not _has_cublas():
        raise InputError('CTranslate2 needs cuBLAS 12 for a GPU. Install it, or pass device="cpu".')
    if kind != "cpu" and not _has_cublas():
        kind = "cpu"
        index = ""
    try:
        return ctranslate2.Translator(str(path), kind, device_index=int(index or 0))
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: cannot load this CTranslate2 export: {error}.") from None


class CTranslate2Searcher(Searcher):
    """CTranslate2's beam search, with its hypotheses ended and scored as ours would be."""

    def __init__(
        self,
        path: Path,
        tokenizer: Tokenizer,
        template: Frame,
        max_length: int,
        device: str | None = None,
    ) -> None:
        self.engine = _load_engine(path, device)
        self.tokenizer = tokenizer  # CTranslate2 takes and gives pieces, and not their ids.
        self.template = template
        self.max_length = max_length
        self.ids = {piece: token for token, piece in enumerate(tokenizer.vocabulary())}
        self.forced = template.start[1:]  # what opens every answer, such as a language's code
        reserved = (token for token in tokenizer.reserved() if token not in self.forced)
        self.suppressed = [[piece] for piece in tokenizer.pieces(reserved)]

    def search(
        self, sources: list[Tokens], decode: DecodeSettings, n: int
    ) -> list[list[Hypothesis]]:
        """Return up to n hypotheses of a beam search for each source, best first."""
        if decode.temperature:  # Its draws would depend on the batch, and not on the seed alone.
            raise InputError("A CTranslate2 export cannot sample. Use the model it was made from.")
        limits = [LengthLimit.of(source.tolist(), self.max_length, decode) for source in sources]
        # CTranslate2 cannot end a loop, so only what has neither ended nor looped gets more room.
        length = max((min(limit.soft, limit.hard) for limit in limits), default=1)
        n_best: dict[int, list[Hypothesis]] = {}
        while unfinished := [index for index in range(len(sources)) if index not in n_best]:
            results = self._translate([sources[index] for index in unfinished], decode, length)
            for index, result in zip(unfinished, results, strict=True):
                if hypotheses := self._hypotheses(result, limits[index], decode):
                    n_best[index] = hypotheses[:n]
            length = min(4 * length, max(limits[index].hard for index in unfinished))
        return [n_best[index] for index in range(len(sources))]

    def log_probs(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        """Return the log-probability of each token of each target."""
        results = self.engine.score_batch(
            list(map(self._source_pieces, sources)),
            [self.tokenizer.pieces([*self.forced, *target[:-1].tolist()]) for target in targets],
            max_input_length=0,
        )
        return [result.log_probs[len(self.forced) :] for result in results]

    def _source_pieces(self, source: Tokens) -> list[str]:
        """Return a source as CTranslate2 reads it: as pieces, within the prompt template."""
        return self.tokenizer.pieces(self.template.around(source).tolist())

    def _translate(self, sources: list[Tokens], decode: DecodeSettings, length: int) -> Any:
        """Return CTranslate2's results, of `length` tokens at most. No end token is forced."""
        forced = self.tokenizer.pieces(self.forced)
        return self.engine.translate_batch(
            list(map(self._source_pieces, sources)),
            [forced] * len(sources) if forced else None,
            batch_type="tokens",
            max_batch_size=max(1, BATCH_TOKENS // decode.beam),
            beam_size=decode.beam,
            num_hypotheses=decode.beam,
            length_penalty=decode.length_penalty,
            suppress_sequences=self.suppressed,
            max_input_length=0,  # never cut short
            max_decoding_length=length + len(forced),
            return_scores=True,
            return_end_token=True,
        )

    def _hypotheses(
        self, result: Any, limit: LengthLimit, decode: DecodeSettings
    ) -> list[Hypothesis]:
        """Return one result's hypotheses, best first, or none if the best has more to write."""
        candidates = []
        for pieces, score in zip(result.hypotheses, result.scores, strict=True):
            if decode.penalty_form == "gnmt":  # CTranslate2 has only the other form.
                score *= math.pow(6 * len(pieces) / (5 + len(pieces)), decode.length_penalty)
            tokens = [self.ids[piece] for piece in pieces[len(self.forced) :]]
            candidates.append(Hypothesis(tokens, score))
        hypotheses = []
        for tokens, score, _ in sorted(candidates, key=lambda candidate: -candidate.score):
            if ending := self._ending(tokens, limit):
                length, reason = ending
                hypotheses.append(Hypothesis(tokens[:length], score, reason))
            elif not hypotheses:
                return []
        return hypotheses

    def _ending(self, tokens: list[int], limit: LengthLimit) -> tuple[int, FinishReason] | None:
        """Return after how many of these tokens our own search would have ended, and why."""
        has_ended = tokens[-1:] == [self.tokenizer.eos_id]
        written = len(tokens) - 1 if has_ended else len(tokens)
        for length in range(min(limit.soft, limit.hard) - 1, written):
            if reason := limit.reason_to_end(tokens[:length]):
                return length, reason
        return (written, "end") if has_ended else None
