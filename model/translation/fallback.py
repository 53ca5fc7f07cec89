"""Translating sentences: by a plain search, with fallbacks for those that fail or do not fit.

A translation that fails its checks is searched for again under constraints. A sentence that is too
long for the model is translated in pieces.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...data.text import checks
from ...data.text.casing import translation_in_capitals
from ...data.text.loops import ROUNDS, repeats
from ...data.text.masking import MaskedSentence, numbers_as_fields, without_markup
from ...data.text.placeholders import Kind, Part, joined
from ...data.text.sentences import split_further
from ..confidence import evidence_of
from ..prediction import GUESSED_PLACEHOLDER, LENGTH, LONG_INPUT, Answer
from ..search.searcher import Searcher
from ..settings import DecodeSettings
from ..tokens import Hypothesis, Tokens
from ..vocabulary.tokenizer import Tokenizer
from .alignment import Alignment
from .constraints import encode_constraints
from .preparation import Sentence, all_evidence, join_answers

# A loop alone is only reported. A model that loops is lost, and another search would hide that.
ONLY_REPORTED = {"repeats"}
MOST_PLACEHOLDERS = 64  # in one sentence, since placing them takes time in their square


@dataclass(frozen=True)
class SentenceSearch:
    """One call's search for the n best translations of prepared sentences."""

    searcher: Searcher
    tokenizer: Tokenizer
    decode: DecodeSettings
    n: int
    max_length: int
    target_language: str
    language_prefix: Sequence[int]  # the token that asks for that language, if the model has one

    def translate(self, sentences: list[Sentence]) -> None:
        """Give each sentence its answers, and report what is wrong with the best."""
        self._search_plainly([sentence for sentence in sentences if not sentence.is_settled])
        if failed := [sentence for sentence in sentences if not sentence.is_settled]:
            self._search_with_constraints(failed)
        if pieces := [piece for sentence in sentences for piece in sentence.pieces]:
            self.translate(pieces)
        for sentence in sentences:
            if sentence.gaps:
                language = self.target_language
                sentence.answers = join_answers(sentence.pieces, sentence.gaps, language)
                sentence.evidence = all_evidence(sentence.pieces)

    def _search_plainly(self, sentences: list[Sentence]) -> None:
        """Translate each sentence as it is, and settle those that pass the checks."""
        sources = {}
        for sentence in sentences:
            tokens = self._plain_input(sentence)
            if tokens is not None:
                sources[sentence] = tokens
        n_best = self.searcher.search(list(sources.values()), self.decode, self.n)
        for sentence, hypotheses in zip(sources, n_best, strict=True):
            if not self._split_if_cut_short(sentence, hypotheses[0]):
                self._accept_if_sound(sentence, hypotheses)
            if sentence.answers:
                self._keep_evidence(sentence, sources[sentence], hypotheses[0], failed_checks=False)

    def _plain_input(self, sentence: Sentence) -> Tokens | None:
        """Return a sentence's tokens, or None if it is split, empty or left to the fallback."""
        placeholders = [part for part in sentence.parts if part.kind != Kind.TEXT]
        if len(placeholders) > MOST_PLACEHOLDERS:
            cause = f"{len(placeholders)} placeholders and terms in one sentence"
            if self._split(sentence, 2 * len(placeholders) / MOST_PLACEHOLDERS, cause):
                return None
        if self.tokenizer.lacks(joined(placeholders)):
            return None
        tokens = self._encode(sentence, joined(sentence.parts))
        if len(tokens) > self.max_length and placeholders:
            bare_tokens = self._encode(sentence, without_markup(sentence.parts))
            if len(bare_tokens) <= self.max_length:
                return None  # The fallback can leave the markup out.
        special_tokens = len(self.language_prefix) + (2 if sentence.language_token else 1)
        if len(tokens) == special_tokens:  # It has nothing that the tokenizer keeps.
            sentence.answers = [Answer("", 0.0)]
            return None
        return None if self._split_if_long(sentence, tokens) else tokens

    def _accept_if_sound(self, sentence: Sentence, hypotheses: list[Hypothesis]) -> None:
        """Settle a sentence with the hypotheses that pass the checks, if the best one does."""
        best, *others = self._detokenize(hypotheses)
        sentence.first_translation = best.text
        faults = self._check(sentence, best.text)
        if not faults.keys() <= ONLY_REPORTED:
            return
        self._report_faults(sentence, faults, hypotheses[0])
        sound = [
            other for other in others if self._check(sentence, other.text).keys() <= ONLY_REPORTED
        ]
        sentence.answers = [self._restore_case(sentence, answer) for answer in (best, *sound)]

    def _search_with_constraints(self, sentences: list[Sentence]) -> None:
        """Translate sentences by a search that must write their placeholders, numbers and terms."""
        masked = {}
        sources = {}
        for sentence in sentences:
            masked[sentence], tokens = self._masked_input(sentence)
            if not self._split_if_long(sentence, tokens):
                sources[sentence] = tokens
        # These are made only if the searcher reads them.
        constraints = (
            encode_constraints(masked[sentence].constraints(self.decode.mend_text), self.tokenizer)
            for sentence in sources
        )
        beams = self.searcher.search_constrained(list(sources.values()), constraints, self.decode)
        n_best = dict(zip(sources, beams, strict=True))
        if unmet := [sentence for sentence in n_best if not n_best[sentence]]:
            unmet_sources = [sources[sentence] for sentence in unmet]
            unconstrained = self.searcher.search(unmet_sources, self.decode, self.n)
            n_best.update(zip(unmet, unconstrained, strict=True))
        for sentence, hypotheses in n_best.items():
            if self._split_if_cut_short(sentence, hypotheses[0]):
                continue
            chosen = self._accept_least_faulty(sentence, masked[sentence], hypotheses)
            # Barred from a fourth round, a model that is lost goes round three times.
            has_looped = repeats(joined(sentence.parts), sentence.first_translation)
            rounds = ROUNDS - 1 if has_looped else ROUNDS
            faults = self._check(sentence, sentence.answers[0].text, rounds)
            self._report_faults(sentence, faults, chosen)
            self._keep_evidence(sentence, sources[sentence], chosen, failed_checks=True)

    def _masked_input(self, sentence: Sentence) -> tuple[MaskedSentence, Tokens]:
        """Return a sentence as the constrained search reads it, and the tokens of that."""
        parts = sentence.parts
        if self.decode.mend_text:
            numbers = checks.kept_numbers(parts, sentence.first_translation)
            parts = numbers_as_fields(parts, free=set(numbers.converted) - set(numbers.lost))
        masked = MaskedSentence.of(parts, sentence.first_translation, self.tokenizer.lacks)
        tokens = self._encode(sentence, masked.text)
        if len(tokens) > self.max_length and masked.keeps_markup and not sentence.first_translation:
            masked = replace(masked, keeps_markup=False)
            tokens = self._encode(sentence, masked.text)
        return masked, tokens

    def _accept_least_faulty(
        self, sentence: Sentence, masked: MaskedSentence, hypotheses: list[Hypothesis]
    ) -> Hypothesis:
        """Settle a sentence with the unmasked hypotheses of fewest faults, and return the best."""
        answers = self._detokenize(hypotheses)
        faults = [self._check(sentence, answer.text, source=masked.shown) for answer in answers]
        fewest = min(map(len, faults))
        ranks = [rank for rank, kinds in enumerate(faults) if len(kinds) == fewest][: self.n]
        for rank in ranks:
            text, score = answers[rank]
            has_markup = masked.shown == masked.parts
            if "tags" in faults[rank]:
                text, added = masked.repair(text)
                has_markup = False
                if added and rank == ranks[0]:
                    message = f"the model left out {' '.join(added)}, whose place is a guess"
                    sentence.report(GUESSED_PLACEHOLDER, message)
            if has_markup:
                parts = masked.cut_at_markup(text)
            else:
                parts = self._insert_markup(sentence, masked, text)
            answer = Answer(masked.unmask(parts), score)
            sentence.answers.append(self._restore_case(sentence, answer))
        return hypotheses[ranks[0]]

    def _keep_evidence(
        self, sentence: Sentence, source: Tokens, best: Hypothesis, failed_checks: bool
    ) -> None:
        """Note what the confidence in a sentence's best hypothesis is to be computed from."""
        pieces = self.tokenizer.pieces(best.tokens)
        sentence.evidence = [evidence_of(best, pieces, len(source), self.decode, failed_checks)]

    def _report_faults(self, sentence: Sentence, faults: dict[str, str], best: Hypothesis) -> None:
        """Report the best hypothesis's faults, and an end that was forced."""
        if best.finish_reason == "loop" and self.decode.mend_text:
            faults = {"repeats": checks.REPEATS} | faults
        elif best.finish_reason == "length":
            limit = "decode.max_tokens" if self._is_capped() else "model.max_length"
            faults = {LENGTH: f"the translation was stopped at {limit}"} | faults
        for kind, message in faults.items():
            sentence.report(kind, message)

    def _is_capped(self) -> bool:
        """Whether the user has asked for fewer tokens than the model can write."""
        return 0 < self.decode.max_tokens < self.max_length

    def _split_if_long(self, sentence: Sentence, tokens: Tokens) -> bool:
        """Split a sentence that has more tokens than the model reads. Return whether it was."""
        if len(tokens) <= self.max_length:
            return False
        cause = f"{len(tokens)} tokens, but the model reads {self.max_length} at once"
        # Each piece has half of that, to leave room for a longer translation.
        return self._split(sentence, 2 * len(tokens) / self.max_length, cause)

    def _split_if_cut_short(self, sentence: Sentence, best: Hypothesis) -> bool:
        """Split a sentence whose translation the model had no room for. Return whether it was."""
        if best.finish_reason != "length" or self._is_capped():
            return False
        is_one_word = " " not in without_markup(sentence.parts) and joined(sentence.parts).isascii()
        if is_one_word:
            return False
        cause = f"the translation has more than the {self.max_length} tokens that the model writes"
        return self._split(sentence, 2, cause)

    def _split(self, sentence: Sentence, count: float, cause: str) -> bool:
        """Give a sentence about `count` pieces to translate in its place. Return whether it has."""
        pieces, gaps = split_further(
            sentence.parts, math.ceil(count), clean_up=self.decode.mend_text
        )
        if len(pieces) == 1 and joined(pieces[0]) == joined(sentence.parts):
            return False
        if not sentence.is_piece:
            sentence.report(LONG_INPUT, f"{cause}; translated in parts")
        sentence.pieces = [
            replace(
                sentence, parts=parts, is_piece=True, first_translation="", answers=[], pieces=[]
            )
            for parts in pieces
        ]
        sentence.gaps = gaps
        return True

    def _insert_markup(
        self, sentence: Sentence, masked: MaskedSentence, translation: str
    ) -> list[Part]:
        """Return a bare translation with the source's markup, which is placed by alignment."""
        alignment = Alignment(masked.parts, translation)
        (target,) = self.tokenizer.encode([translation], target=True)
        probes = [self._encode(sentence, text) for text in alignment.probes()]
        log_p = []
        if probes and max(map(len, [target, *probes])) <= self.max_length:
            log_p = self.searcher.log_probs(probes, [target] * len(probes))
        spellings = [self.tokenizer.spellings[token] for token in target[:-1]]
        return alignment.placed(spellings, log_p)

    def _check(
        self,
        sentence: Sentence,
        translation: str,
        rounds: int = ROUNDS,
        source: list[Part] | None = None,
    ) -> dict[str, str]:
        """Return a message for each kind of fault of a translation that the settings look for.

        `source` is what the model read, if that was not the sentence itself.
        """
        ignored = set() if self.decode.mend_text else {"numbers", "repeats"}
        # `mend_text` keeps emoji, and words that the vocabulary cannot spell.
        has_copies = any(part.kind in (Kind.VOID, Kind.FIELD) for part in sentence.parts)
        if not (self.decode.keep_placeholders or has_copies):
            ignored.add("tags")
        faults = checks.faults(source or sentence.parts, translation, rounds, sentence.in_markup)
        return {kind: message for kind, message in faults.items() if kind not in ignored}

    def _restore_case(self, sentence: Sentence, answer: Answer) -> Answer:
        """Put an answer in capitals if its sentence was given in capitals."""
        if not sentence.was_in_capitals:
            return answer
        text = translation_in_capitals(sentence.parts, answer.text, self.target_language)
        return answer._replace(text=text)

    def _encode(self, sentence: Sentence, text: str) -> Tokens:
        """Return the model's input for one form of a sentence, with its language token first."""
        (tokens,) = self.tokenizer.encode([sentence.language_token + text])
        return np.array([*self.language_prefix, *tokens]) if self.language_prefix else tokens

    def _detokenize(self, hypotheses: list[Hypothesis]) -> list[Answer]:
        """Return the text and the score of each hypothesis."""
        return [Answer(self.tokenizer.decode(each.tokens), each.score) for each in hypotheses]
