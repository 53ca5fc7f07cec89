"""Cutting a user's text into the sentences that a model gets, and joining their translations."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ...data.text.casing import Truecaser, is_in_capitals
from ...data.text.glossary import Glossary
from ...data.text.invisible import visible
from ...data.text.languages import base_language
from ...data.text.limits import check_growth, check_marks, check_placeholders
from ...data.text.normalization import tidy
from ...data.text.placeholders import Kind, Part, joined, parse
from ...data.text.sentences import split
from ...data.text.stand_ins import StandIns
from ...data.text.unknown_words import unknown_words_as_fields
from ..confidence import ConfidenceFit, Evidence, least_confidence
from ..prediction import Answer, Prediction, Problem
from ..predictor import unknown_character_problems
from ..settings import DecodeSettings
from ..vocabulary.directions import Direction, written_token
from ..vocabulary.tokenizer import LANGUAGE_CODE, Tokenizer

NO_SPACE_BETWEEN_SENTENCES = ("zh", "ja")
_INDENTATION = re.compile(r"^[ \t\xa0\u3000]*")


@dataclass(eq=False)
class Sentence:
    """A sentence to translate, and what has come of it so far."""

    parts: list[Part]
    language_token: str  # such as ">>fra<< ", if its text opens with one
    was_in_capitals: bool
    in_markup: bool  # whether its text has placeholders anywhere
    stand_ins: StandIns  # for its text's long placeholders
    problems: list[Problem]  # of its text, whose sentences all add to this one list
    is_piece: bool = False  # of a sentence that was too long

    first_translation: str = ""  # by the plain search, whether or not it passed the checks
    answers: list[Answer] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)  # on its best answer, or its pieces'
    pieces: list["Sentence"] = field(default_factory=list)  # which replace it if it is too long
    gaps: list[str] = field(default_factory=list)  # what is copied around those pieces

    def report(self, kind: str, message: str) -> None:
        """Add a problem to the sentence's text. The message shows a long placeholder's start."""
        self.problems.append(Problem(kind, self.stand_ins.restored(message, longest=40)))

    @property
    def is_settled(self) -> bool:
        """Whether it has its answers, or pieces that will give them."""
        return bool(self.answers or self.gaps)


class PreparedText(NamedTuple):
    """A user's text as sentences, with all that it takes to put their translations together."""

    sentences: list[Sentence]
    gaps: list[str]  # what is copied before, between and after them
    stand_ins: StandIns
    problems: list[Problem]

    def restore(self, language: str, fit: ConfidenceFit | None) -> Prediction:
        """Return the whole text's translation, once each sentence has its own.

        It is as confident as its least confident sentence.
        """
        answers = [
            answer._replace(text=self.stand_ins.restored(answer.text))
            for answer in join_answers(self.sentences, self.gaps, language)
        ]
        evidence = all_evidence(self.sentences)
        return Prediction.of(answers, least_confidence(evidence, fit), self.problems, evidence)


@dataclass(frozen=True)
class Preparer:
    """Cleans up texts and cuts them into sentences, for one model, direction and glossary."""

    tokenizer: Tokenizer
    decode: DecodeSettings
    glossary: Glossary
    direction: Direction
    adds_language_token: bool  # whether the translator puts the target's token before each source

    def prepare(self, text: str, number: int) -> PreparedText:
        """Return a text as sentences. If it is past a limit, refuse it by its `number`."""
        clean_up = self.decode.mend_text
        if clean_up and text.strip() and not any(map(str.isalpha, text)):
            return PreparedText([], [" ".join(text.splitlines())], StandIns([]), [])
        if clean_up:
            text = visible(text)
        check_marks(text, number)
        indentation = _INDENTATION.findall(text)[0] if clean_up and text.strip() else ""
        language_token, text = self._split_off_language_token(tidy(text))
        parts, stand_ins = self._parse(text, number)
        language = base_language(self.direction[0])
        as_given, gaps = split(
            parts, language, at_sentences=self.decode.split_sentences, clean_up=clean_up
        )
        truecased = list(map(self._truecase, as_given)) if clean_up else as_given
        words = (part.text for sentence in truecased for part in sentence if part.kind == Kind.TEXT)
        problems = unknown_character_problems(self.tokenizer, "".join(words))
        in_markup = any(part.kind not in (Kind.TEXT, Kind.TERM) for part in parts)
        sentences = []
        for given, cased in zip(as_given, truecased, strict=True):
            was_in_capitals = cased != given and is_in_capitals(given)
            sentence = Sentence(
                cased, language_token, was_in_capitals, in_markup, stand_ins, problems
            )
            if clean_up:
                self._copy_unknown_words(sentence, given)
            sentences.append(sentence)
        return PreparedText(sentences, [indentation + gaps[0], *gaps[1:]], stand_ins, problems)

    def length_with_terms(self, text: str, number: int) -> int:
        """Count a text's characters, with each term's translation in the term's place."""
        text = visible(text)
        check_marks(text, number)
        parts, _ = self._parse(tidy(text), number)
        return sum(len(part.output) for part in parts)

    def _split_off_language_token(self, text: str) -> tuple[str, str]:
        """Return the language token for each sentence of a text, if any, and the text itself."""
        if not text:
            return "", ""
        match = LANGUAGE_CODE.match(text)
        written = match[0] if match else ""
        token = written_token(self.tokenizer, written, self.direction[1], self.adds_language_token)
        return f"{token} " if token else "", text.removeprefix(written).lstrip()

    def _parse(self, text: str, number: int) -> tuple[list[Part], StandIns]:
        """Return a text's parts with its terms marked, and the stand-ins of long placeholders."""
        parts = parse(text, self.decode.keep_placeholders, emoji=self.decode.mend_text)
        check_placeholders(parts, number)
        stand_ins = StandIns(parts)
        parts = self.glossary.marked(stand_ins.shortened(parts))
        check_growth(parts, number)
        return parts, stand_ins

    def _truecase(self, parts: list[Part]) -> list[Part]:
        """Return a sentence in the case that the model knows best."""
        tokenizer = self.tokenizer
        return Truecaser(tokenizer.encode_exactly, tokenizer.vocab_size, self.direction[0])(parts)

    def _copy_unknown_words(self, sentence: Sentence, as_given: list[Part]) -> None:
        """Make fields of the words that the model cannot read, and would write without a letter."""
        lacks = self.tokenizer.lacks
        if unknown_words_as_fields(sentence.parts, lacks) == sentence.parts:
            return
        # Names such as Łódź keep the case that they were given in.
        sentence.parts = self._truecase(unknown_words_as_fields(as_given, lacks))
        rest = joined([part for part in sentence.parts if part.kind == Kind.TEXT])
        if not any(map(str.isalpha, rest)):
            sentence.answers = [Answer("".join(part.output for part in as_given), 0.0)]


def join_answers(sentences: list[Sentence], gaps: list[str], language: str) -> list[Answer]:
    """Join the sentences' best answers, then their second best, and so on. Scores add up."""
    space = "" if base_language(language) in NO_SPACE_BETWEEN_SENTENCES else " "
    gaps = list(gaps)
    gaps[1:-1] = [gap if gap.strip() else space for gap in gaps[1:-1]]
    joined_answers = []
    for rank in range(max((len(sentence.answers) for sentence in sentences), default=1)):
        pieces = [gaps[0]]
        scores = []
        for sentence, gap in zip(sentences, gaps[1:], strict=True):
            answer = sentence.answers[min(rank, len(sentence.answers) - 1)]
            pieces += [answer.text, gap]
            scores.append(answer.score)
        joined_answers.append(Answer("".join(pieces), sum(scores, 0.0)))
    return joined_answers


def all_evidence(sentences: list[Sentence]) -> list[Evidence]:
    """Return the evidence on all that was translated of these sentences. A copy leaves none."""
    return [evidence for sentence in sentences for evidence in sentence.evidence]
