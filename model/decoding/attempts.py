"""Translating sentences: as they are, and again under constraints where that lost something."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...data.text.languages import base_language
from ..predictor import Answer, LongInputWarning, Predictor, TextWarning
from ..settings import DecodeSettings
from ..tokens import Hypothesis, Tokens
from . import fidelity
from .alignment import Alignment
from .drafts import Constraints, Draft, numbers_as_fields
from .mending import in_capitals
from .placeholders import Kind, Part, joined

SENTENCE_ENDS = tuple(".!?;。！？।؟")
# A loop alone is only reported. A model that loops is lost, and another search would hide that.
ONLY_REPORTED = {"repeats"}
NO_SPACE_BETWEEN_SENTENCES = ("zh", "ja")


class FidelityWarning(TextWarning):
    """A translation lacks a number or a term, or repeats itself."""


class PlaceholderWarning(FidelityWarning):
    """The model left out a placeholder or an address, so it may stand in a wrong place."""


@dataclass(eq=False)
class Sentence:
    number: int  # of its text, from 1
    code: str  # such as >>fra<<, if its text opens with one
    parts: list[Part]
    was_in_capitals: bool
    in_markup: bool  # whether its text has placeholders anywhere
    answers: list[Answer] = field(default_factory=list)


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
        """Of each token of each target. An empty list, if they cannot be had."""
        return []

    def _answer(self, sentences: list[Sentence], decode: DecodeSettings, n: int) -> None:
        """Give each sentence up to n answers, and warn of what is wrong with the best."""
        done = self._first_try(sentences, decode, n)
        if failed := [each for each in sentences if each not in done]:
            self._second_try(failed, decode, n)

    def _first_try(
        self, sentences: list[Sentence], decode: DecodeSettings, n: int
    ) -> set[Sentence]:
        """Returns those that need no second. One whose markup the model cannot read gets none."""
        markup = {s: joined([p for p in s.parts if p.kind != Kind.TEXT]) for s in sentences}
        readable = [each for each in sentences if not self.tokenizer.lacks(markup[each])]
        sources, done = {s: self._encoded(s, joined(s.parts)) for s in readable}, set()
        for sentence, (best, *others) in self._searched(sources, decode, n).items():
            sentence.answers = [best]
            if (faults := self._faults(sentence, best.text)).keys() <= ONLY_REPORTED:
                for cause in faults.values():
                    warnings.warn(FidelityWarning(sentence.number, cause), stacklevel=5)
                sound = [
                    a for a in others if self._faults(sentence, a.text).keys() <= ONLY_REPORTED
                ]
                sentence.answers = [self._cased(sentence, each) for each in (best, *sound)]
                done.add(sentence)
        return done

    def _second_try(self, sentences: list[Sentence], decode: DecodeSettings, n: int) -> None:
        firsts = {s: s.answers[0].text if s.answers else "" for s in sentences}
        prepared = numbers_as_fields if decode.mend_text else list[Part]
        drafts = {s: Draft.of(prepared(s.parts), firsts[s], self.tokenizer.lacks) for s in firsts}
        sources = {s: self._encoded(s, draft.text) for s, draft in drafts.items()}
        whole = [each for each in sentences if len(sources[each]) == 1]
        constraints = [drafts[each].constraints(decode.mend_text) for each in whole]
        steered = self.constrained([sources[each][0] for each in whole], constraints, decode)
        found = {
            s: self._answers_of([each]) for s, each in zip(whole, steered, strict=True) if each
        }
        found |= self._searched({s: sources[s] for s in sources if s not in found}, decode, n)
        for sentence in sentences:
            self._finish(sentence, drafts[sentence], found[sentence], n)
            # Barred from a fourth round, a model that is lost goes round three times.
            times = fidelity.LOOP - fidelity.repeats(joined(sentence.parts), firsts[sentence])
            for cause in self._faults(sentence, sentence.answers[0].text, times).values():
                warnings.warn(FidelityWarning(sentence.number, cause), stacklevel=5)

    def _finish(self, sentence: Sentence, draft: Draft, answers: list[Answer], n: int) -> None:
        """Take a draft's answers with the fewest faults, and put the placeholders back in them."""
        faults = [self._faults(sentence, each.text, source=draft.shown) for each in answers]
        fewest, sentence.answers = min(map(len, faults)), []
        best = [pair for pair in zip(answers, faults, strict=True) if len(pair[1]) == fewest]
        for (text, score), kinds in best[:n]:
            has_markup, added = draft.shown == draft.parts, list[str]()
            if "tags" in kinds:
                (text, added), has_markup = draft.completed(text), False
            if added and not sentence.answers:
                cause = f"the model left out {' '.join(added)}, whose place is a guess"
                warnings.warn(PlaceholderWarning(sentence.number, cause), stacklevel=6)
            parts = draft.pieces(text) if has_markup else self._aligned(sentence, draft, text)
            sentence.answers.append(self._cased(sentence, Answer(draft.revealed(parts), score)))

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
        times: int = fidelity.LOOP,
        source: list[Part] | None = None,
    ) -> dict[str, str]:
        """Those that the settings ask for, by kind. `source` is what the model read, if a draft."""
        ignored = set() if self.decode.mend_text else {"numbers", "repeats"}
        has_emoji = any(part.kind == Kind.VOID for part in sentence.parts)  # kept by `mend_text`
        if not (self.decode.keep_placeholders or has_emoji):
            ignored.add("tags")
        found = fidelity.faults(source or sentence.parts, translation, times, sentence.in_markup)
        return {kind: cause for kind, cause in found.items() if kind not in ignored}

    def _cased(self, sentence: Sentence, answer: Answer) -> Answer:
        if not sentence.was_in_capitals:
            return answer
        kept = [part.output for part in sentence.parts if part.kind != Kind.TEXT]
        pieces = fidelity.cut_at(kept, answer.text)
        pieces[::2] = [in_capitals(each, self.target) for each in pieces[::2]]
        return answer._replace(text="".join(pieces))

    def _searched(
        self, sources: dict[Sentence, list[Tokens]], decode: DecodeSettings, n: int
    ) -> dict[Sentence, list[Answer]]:
        found = iter(self.search([part for each in sources.values() for part in each], decode, n))
        return {s: self._answers_of([next(found) for _ in each]) for s, each in sources.items()}

    def _tokens_of(self, sentence: Sentence, text: str) -> Tokens:
        (tokens,) = self.tokenizer.encode([sentence.code + text])
        return np.array([*self._language_prefix, *tokens]) if self._language_prefix else tokens

    def _encoded(self, sentence: Sentence, text: str) -> list[Tokens]:
        """One part, or several for a sentence that is too long."""
        tokens, parts = self._tokens_of(sentence, text), []
        lead = len(self._language_prefix) + bool(sentence.code)  # which each part repeats
        if len(tokens) > (limit := self.max_length):
            cause = f"{len(tokens)} tokens, but the model reads {limit} at once"
            cause += "; translated in parts"
            warnings.warn(LongInputWarning(sentence.number, cause), stacklevel=6)
            while len(tokens) > limit // 2:  # half, to leave room for a longer translation
                cut = lead + self._best_cut(tokens[lead : limit // 2].tolist())
                parts.append(np.append(tokens[:cut], self.tokenizer.eos_id))
                tokens = np.concatenate([tokens[:lead], tokens[cut:]])
        return parts + [tokens] * (len(tokens) > lead + 1)

    def _best_cut(self, tokens: list[int]) -> int:
        """After the last sentence, or else before the last word, or else before the last token."""
        pieces = self.tokenizer.pieces(tokens)
        return max(
            range(1, len(pieces)),
            key=lambda at: (pieces[at - 1].endswith(SENTENCE_ENDS), pieces[at][0] in "▁Ġ", at),
        )

    def _answers_of(self, parts: list[list[Hypothesis]]) -> list[Answer]:
        answers = [
            [Answer(self.tokenizer.decode(h.tokens), h.score) for h in each] for each in parts
        ]
        return answers[0] if len(answers) == 1 else self._join(answers, [""] * (len(answers) + 1))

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
