"""Translating sentences: as they are, again under constraints, or in parts if they do not fit."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...data.text import checks
from ...data.text.languages import base_language
from ...data.text.loops import ROUNDS, repeats
from ...data.text.placeholders import Kind, Part, joined
from ...data.text.stand_ins import StandIns
from ...data.text.words import cut_at
from ..predictor import Answer, LongInputWarning, Predictor, TextWarning
from ..settings import DecodeSettings
from ..tokens import Hypothesis, Tokens
from .alignment import Alignment
from .casing import in_capitals
from .constraints import Constraints, Draft, bare, numbers_as_fields
from .sentences import split_further

# A loop alone is only reported. A model that loops is lost, and another search would hide that.
ONLY_REPORTED = {"repeats"}
NO_SPACE_BETWEEN_SENTENCES = ("zh", "ja")
MOST_PLACEHOLDERS = 64  # in one sentence, since placing them takes time in their square


class FidelityWarning(TextWarning):
    """A translation lacks a number or a term, repeats itself, or was stopped."""


class PlaceholderWarning(FidelityWarning):
    """The model left out a placeholder or an address, so it may stand in a wrong place."""


@dataclass(eq=False)
class Sentence:
    number: int  # of its text, from 1
    code: str  # such as >>fra<<, if its text opens with one
    parts: list[Part]
    was_in_capitals: bool
    in_markup: bool  # whether its text has placeholders anywhere
    stand_ins: StandIns  # of its text's long placeholders
    is_piece: bool = False  # of a sentence that was too long
    first_try: str = ""
    answers: list[Answer] = field(default_factory=list)
    pieces: list["Sentence"] = field(default_factory=list)  # if it is too long,
    gaps: list[str] = field(default_factory=list)  # and what is copied around them

    def warn(self, kind: type[TextWarning], cause: str) -> None:
        warnings.warn(kind(self.number, self.stand_ins.restored(cause, longest=40)), stacklevel=2)

    @property
    def is_settled(self) -> bool:
        """Whether it has its answers, or pieces that will give them."""
        return bool(self.answers or self.gaps)


class SentenceTranslator(Predictor):
    """A backend gives `search`, and if it can, `constrained` and `log_probs`."""

    search: Callable[[list[Tokens], DecodeSettings, int], list[list[Hypothesis]]]  # the n best
    _language_prefix: Sequence[int] = ()  # the token that asks for the language

    def constrained(
        self, sources: list[Tokens], constraints: list[Constraints], decode: DecodeSettings
    ) -> list[list[Hypothesis]]:
        """Where the search cannot be steered, it gives its whole beam to choose from."""
        return self.search(sources, decode, decode.beam)

    def log_probs(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        """The log-probability of each token of each target, or an empty list if there are none."""
        return []

    def _answer(self, sentences: list[Sentence], decode: DecodeSettings, n: int) -> None:
        """Give each sentence up to n answers, and warn of what is wrong with the best."""
        self._first_try([each for each in sentences if not each.is_settled], decode, n)
        if unsettled := [each for each in sentences if not each.is_settled]:
            self._second_try(unsettled, decode, n)
        if pieces := [piece for each in sentences for piece in each.pieces]:
            self._answer(pieces, decode, n)
        for sentence in sentences:
            if sentence.gaps:
                answers = [piece.answers for piece in sentence.pieces]
                sentence.answers = self._join(answers, sentence.gaps)

    def _first_try(self, sentences: list[Sentence], decode: DecodeSettings, n: int) -> None:
        """Translate each sentence as it is, unless the model cannot read its markup."""
        sources = {}
        for sentence in sentences:
            placeholders = [part for part in sentence.parts if part.kind != Kind.TEXT]
            if len(placeholders) > MOST_PLACEHOLDERS:
                cause = f"{len(placeholders)} placeholders and terms in one sentence"
                if self._split(sentence, 2 * len(placeholders) / MOST_PLACEHOLDERS, cause):
                    continue
            if self.tokenizer.lacks(joined(placeholders)):
                continue
            tokens = self._tokens_of(sentence, joined(sentence.parts))
            if len(tokens) > self.max_length and placeholders and self._fits_bare(sentence):
                continue  # the second try can leave the markup out
            if len(tokens) == len(self._language_prefix) + bool(sentence.code) + 1:
                sentence.answers = [Answer("", 0.0)]  # it has nothing that the tokenizer keeps
            elif not self._split_if_long(sentence, tokens):
                sources[sentence] = tokens
        found = self.search(list(sources.values()), decode, n)
        for sentence, hypotheses in zip(sources, found, strict=True):
            if not self._split_if_cut_short(sentence, hypotheses[0]):
                self._accept_if_sound(sentence, hypotheses)

    def _fits_bare(self, sentence: Sentence) -> bool:
        return len(self._tokens_of(sentence, bare(sentence.parts))) <= self.max_length

    def _accept_if_sound(self, sentence: Sentence, hypotheses: list[Hypothesis]) -> None:
        best, *others = self._answers_of(hypotheses)
        sentence.first_try = best.text
        faults = self._faults(sentence, best.text)
        if faults.keys() <= ONLY_REPORTED:
            self._report(sentence, faults, hypotheses[0])
            sound = [a for a in others if self._faults(sentence, a.text).keys() <= ONLY_REPORTED]
            sentence.answers = [self._cased(sentence, each) for each in (best, *sound)]

    def _second_try(self, sentences: list[Sentence], decode: DecodeSettings, n: int) -> None:
        drafts, sources = {}, {}
        for sentence in sentences:
            draft = self._draft(sentence)
            tokens = self._tokens_of(sentence, draft.text)
            if len(tokens) > self.max_length and draft.keeps_markup and not sentence.first_try:
                draft = replace(draft, keeps_markup=False)
                tokens = self._tokens_of(sentence, draft.text)
            if not self._split_if_long(sentence, tokens):
                drafts[sentence] = draft
                sources[sentence] = tokens
        constraints = [draft.constraints(decode.mend_text) for draft in drafts.values()]
        steered = self.constrained(list(sources.values()), constraints, decode)
        found = dict(zip(sources, steered, strict=True))
        if unmet := [sentence for sentence in found if not found[sentence]]:
            free = self.search([sources[sentence] for sentence in unmet], decode, n)
            found.update(zip(unmet, free, strict=True))
        for sentence, hypotheses in found.items():
            if self._split_if_cut_short(sentence, hypotheses[0]):
                continue
            chosen = self._finish(sentence, drafts[sentence], hypotheses, n)
            # Barred from a fourth round, a model that is lost goes round three times.
            looped = repeats(joined(sentence.parts), sentence.first_try)
            faults = self._faults(sentence, sentence.answers[0].text, ROUNDS - looped)
            self._report(sentence, faults, chosen)

    def _draft(self, sentence: Sentence) -> Draft:
        parts = sentence.parts
        if self.decode.mend_text:
            numbers = checks.kept_numbers(parts, sentence.first_try)
            parts = numbers_as_fields(parts, free=set(numbers.converted) - set(numbers.lost))
        return Draft.of(parts, sentence.first_try, self.tokenizer.lacks)

    def _finish(
        self, sentence: Sentence, draft: Draft, hypotheses: list[Hypothesis], n: int
    ) -> Hypothesis:
        """Put the placeholders back in the hypotheses with the fewest faults. Return the best."""
        answers = self._answers_of(hypotheses)
        faults = [self._faults(sentence, each.text, source=draft.shown) for each in answers]
        fewest = min(map(len, faults))
        ranks = [rank for rank, kinds in enumerate(faults) if len(kinds) == fewest][:n]
        for rank in ranks:
            text, score = answers[rank]
            has_markup = draft.shown == draft.parts
            if "tags" in faults[rank]:
                text, added = draft.completed(text)
                has_markup = False
                if added and rank == ranks[0]:
                    cause = f"the model left out {' '.join(added)}, whose place is a guess"
                    sentence.warn(PlaceholderWarning, cause)
            parts = draft.pieces(text) if has_markup else self._aligned(sentence, draft, text)
            sentence.answers.append(self._cased(sentence, Answer(draft.revealed(parts), score)))
        return hypotheses[ranks[0]]

    def _report(self, sentence: Sentence, faults: dict[str, str], best: Hypothesis) -> None:
        if best.finish_reason == "loop" and self.decode.mend_text:
            faults = {"repeats": checks.REPEATS} | faults
        elif best.finish_reason == "length":
            limit = "decode.max_tokens" if self._is_capped() else "model.max_length"
            faults = {"length": f"the translation was stopped at {limit}"} | faults
        for cause in faults.values():
            sentence.warn(FidelityWarning, cause)

    def _is_capped(self) -> bool:
        """Whether the user has asked for fewer tokens than the model can write."""
        return 0 < self.decode.max_tokens < self.max_length

    def _split_if_long(self, sentence: Sentence, tokens: Tokens) -> bool:
        if len(tokens) <= self.max_length:
            return False
        cause = f"{len(tokens)} tokens, but the model reads {self.max_length} at once"
        # Each piece has half of that, to leave room for a longer translation.
        return self._split(sentence, 2 * len(tokens) / self.max_length, cause)

    def _split_if_cut_short(self, sentence: Sentence, best: Hypothesis) -> bool:
        if best.finish_reason != "length" or self._is_capped():
            return False
        if " " not in bare(sentence.parts) and joined(sentence.parts).isascii():  # one word
            return False
        cause = f"the translation has more than the {self.max_length} tokens that the model writes"
        return self._split(sentence, 2, cause)

    def _split(self, sentence: Sentence, count: float, cause: str) -> bool:
        """Give a sentence about so many pieces to be translated in its place, if it has any."""
        pieces, gaps = split_further(sentence.parts, math.ceil(count), self.decode)
        if len(pieces) == 1 and joined(pieces[0]) == joined(sentence.parts):
            return False
        if not sentence.is_piece:
            sentence.warn(LongInputWarning, f"{cause}; translated in parts")
        sentence.pieces = [
            replace(sentence, parts=parts, is_piece=True, first_try="", answers=[], pieces=[])
            for parts in pieces
        ]
        sentence.gaps = gaps
        return True

    def _aligned(self, sentence: Sentence, draft: Draft, translation: str) -> list[Part]:
        alignment, tokenizer = Alignment(draft.parts, translation), self.tokenizer
        (target,) = tokenizer.encode([translation], target=True)
        probes = [self._tokens_of(sentence, text) for text in alignment.probes()]
        fits = probes and max(map(len, [target, *probes])) <= self.max_length
        log_p = self.log_probs(probes, [target] * len(probes)) if fits else []
        return alignment.placed([tokenizer.spellings[token] for token in target[:-1]], log_p)

    def _faults(
        self,
        sentence: Sentence,
        translation: str,
        rounds: int = ROUNDS,
        source: list[Part] | None = None,
    ) -> dict[str, str]:
        """The faults that the settings ask for, by kind. `source` is what the model read."""
        ignored = set() if self.decode.mend_text else {"numbers", "repeats"}
        # `mend_text` keeps emoji, and words that the vocabulary cannot spell.
        has_copies = any(part.kind in (Kind.VOID, Kind.FIELD) for part in sentence.parts)
        if not (self.decode.keep_placeholders or has_copies):
            ignored.add("tags")
        found = checks.faults(source or sentence.parts, translation, rounds, sentence.in_markup)
        return {kind: cause for kind, cause in found.items() if kind not in ignored}

    def _cased(self, sentence: Sentence, answer: Answer) -> Answer:
        if not sentence.was_in_capitals:
            return answer
        kept = [part.output for part in sentence.parts if part.kind != Kind.TEXT]
        pieces = cut_at(kept, answer.text)
        pieces[::2] = [in_capitals(each, self.target) for each in pieces[::2]]
        return answer._replace(text="".join(pieces))

    def _tokens_of(self, sentence: Sentence, text: str) -> Tokens:
        (tokens,) = self.tokenizer.encode([sentence.code + text])
        return np.array([*self._language_prefix, *tokens]) if self._language_prefix else tokens

    def _answers_of(self, hypotheses: list[Hypothesis]) -> list[Answer]:
        return [Answer(self.tokenizer.decode(each.tokens), each.score) for each in hypotheses]

    def _join(self, parts: list[list[Answer]], gaps: list[str]) -> list[Answer]:
        """The best parts together, then the second best, and so on. Scores add up."""
        space = "" if base_language(self.target) in NO_SPACE_BETWEEN_SENTENCES else " "
        gaps = [
            gap if gap.strip() or at in (0, len(parts)) else space for at, gap in enumerate(gaps)
        ]
        ranks = range(max(map(len, parts), default=1))
        rows = ([part[min(rank, len(part) - 1)] for part in parts] for rank in ranks)
        return [
            Answer(
                gaps[0] + "".join(each.text + gap for each, gap in zip(row, gaps[1:], strict=True)),
                sum((each.score for each in row), 0.0),
            )
            for row in rows
        ]
