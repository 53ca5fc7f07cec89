"""Translating with a CTranslate2 export. This needs no PyTorch."""

import ctypes
import math
from pathlib import Path
from typing import Any

from .... import InputError
from ...libraries import need
from ...search.lengths import LengthLimit
from ...search.searcher import Searcher
from ...settings import DecodeSettings
from ...tokens import FinishReason, Hypothesis, Tokens
from ...vocabulary.tokenizer import Tokenizer
from ..prompt_template import PromptTemplate

BATCH_TOKENS = 4096  # This counts input tokens times the beam.
CUBLAS = "libcublas.so.12"  # CTranslate2 loads it at its first translation. PyTorch brings 13.


def _has_cublas() -> bool:
    """Whether the library that CTranslate2 needs for a GPU can be loaded."""
    try:
        return bool(ctypes.CDLL(CUBLAS))
    except OSError:
        return False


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
        template: PromptTemplate,
        max_length: int,
        device: str | None = None,
    ) -> None:
        self.engine = _load_engine(path, device)
        self.tokenizer = tokenizer  # CTranslate2 takes and gives pieces, and not their ids.
        self.template = template
        self.max_length = max_length
        self.ids = {piece: token for token, piece in enumerate(tokenizer.vocabulary())}
        self.forced = template.start[1:]  # what opens every answer, such as a language's code
        self.end_pieces = tokenizer.pieces([tokenizer.eos_id, *tokenizer.other_end_ids])
        self.ids |= dict.fromkeys(self.end_pieces, tokenizer.eos_id)
        allowed = {*self.forced, *tokenizer.other_end_ids}
        reserved = (token for token in tokenizer.reserved() if token not in allowed)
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
            end_token=self.end_pieces,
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
        for tokens, score, *_ in sorted(candidates, key=lambda candidate: -candidate.score):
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
