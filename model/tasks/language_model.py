"""Language modelling, as in GPT: predicting the next token, and so continuing a text."""

import codecs
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from ... import InputError
from ...data.text.normalization import tidy
from ..prediction import Answer, Prediction, Problem, warn_of
from ..predictor import unknown_character_problems
from ..tokens import Example, Tokens
from .base import UNSMOOTHED, Examples, NewRng, Row
from .documents import DocumentTask
from .heads import CAUSAL
from .predictor import EncodedText, NetworkPredictor, Ranking


class Windows(Examples):
    """Examples that are windows of `max_length` tokens, which run on from document to document."""

    packs_rows = True

    def rows(self, source: str, target: str) -> list[Row]:
        """Return a document as one row of tokens, which the end token closes."""
        tokens = chain(*self.tokenizer.encode_lines(source))
        return [(np.array([*tokens, self.tokenizer.eos_id]),)]

    def example(self, row: Row, new_rng: NewRng) -> Example:
        """Return a window's first token as what is given, and the others as what is predicted."""
        (window,) = row
        return window[:1], window[1:]

    def held_out(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[Row], Tokens]:
        """Return windows side by side, which predict every token once, and each token's line."""
        eos_id = self.tokenizer.eos_id
        lines = []
        for *others, last in map(self.tokenizer.encode_lines, sources):
            lines += [*others, [*last, eos_id]]
        stream = np.array([eos_id, *chain(*lines)])
        windows: list[Row] = [
            (stream[start - 1 : start], stream[start : start + self.max_length])
            for start in range(1, len(stream), self.max_length)
        ]
        return windows, np.repeat(np.arange(len(lines)), list(map(len, lines)))

    def question(self, source: str, target: str) -> tuple[str, str]:
        """Return a document's first two words as a prompt, and the start of what follows them."""
        document = source.lstrip()
        prompt = " ".join(document[:40].split(" ")[:2])
        return prompt, document[len(prompt) :][:200]

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        """Return the lines of the documents, which a score's interval resamples."""
        return [line for source in sources for line in source.split("\n")]


class Generator(NetworkPredictor):
    """A language model, whose answers continue a prompt and are scored by log-probability."""

    def generate(
        self, prompts: Iterable[str], *, details: bool = False
    ) -> list[str] | list[Prediction]:
        """Return what follows each prompt, without the prompt. An empty one starts a document."""
        return self.predict(prompts, details=details)

    def stream(self, prompt: str = "") -> Iterator[str]:
        """Yield what follows one prompt, piece by piece as it is written, and warn of problems."""
        pieces, problems = self.stream_with_problems(prompt)
        warn_of([problems])
        return pieces

    def stream_with_problems(self, prompt: str) -> tuple[Iterator[str], list[Problem]]:
        """Return the pieces that follow a prompt, as they are written, and its problems."""
        tokens, problems = self._encode(prompt)
        pieces = (piece.text for piece in self._pieces(tokens, draw=0) if piece.text)
        return pieces, problems

    def open_ended_tokens(self, texts: Sequence[str]) -> int:
        """Count the most tokens that the model writes after these prompts."""
        most_tokens = self.decode.max_tokens or self.max_length
        return len(texts) * most_tokens

    def _is_asked(self, text: str) -> bool:
        """Return True, since even a blank prompt is continued."""
        return True

    def _encode(self, text: str) -> EncodedText:
        """Return all of a prompt's tokens, or for an empty one the token that starts a document."""
        tokens = list(chain(*self.tokenizer.encode_lines(text))) or [self.tokenizer.eos_id]
        return EncodedText(np.array(tokens), unknown_character_problems(self.tokenizer, tidy(text)))

    def _rank(self, texts: list[Tokens], n: int) -> list[Ranking]:
        """Return n draws for each encoded prompt, or its one greedy continuation."""
        draws = range(n if self.decode.temperature else 1)
        rankings = []
        for prompt in texts:
            continuations = [list(self._pieces(prompt, draw)) for draw in draws]
            continuations.sort(key=lambda pieces: -_joined(pieces).score)
            answers = list(map(_joined, continuations))
            rankings.append(Ranking(answers, math.exp(answers[0].score / len(continuations[0]))))
        return rankings

    def _pieces(self, prompt: Tokens, draw: int) -> Iterator[Answer]:
        """Yield the text and the log-probability of each token that the model writes.

        The text is empty while a character is unfinished. Each number `draw` gives another sample.
        """
        from ..search.sampling import continuation

        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        eos_id = self.tokenizer.eos_id
        tokens = continuation(self.model, prompt.tolist(), eos_id, self.reserved, self.decode, draw)
        for token, log_p in tokens:
            yield Answer(decoder.decode(self.tokenizer.spelling(token)), log_p)

    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        """Return the text and any given continuation as one window. Refuse a longer one."""
        tokens = self._encode(text + (answer or "")).tokens
        if len(tokens) > self.max_length:
            raise InputError(
                f"The text has {len(tokens)} tokens, but the model reads {self.max_length}."
            )
        return (np.array([self.tokenizer.eos_id]), tokens), answer or ""


def _joined(pieces: list[Answer]) -> Answer:
    """Return a continuation's pieces as one answer, whose score is the sum of theirs."""
    return Answer("".join(piece.text for piece in pieces), sum(piece.score for piece in pieces))


class LanguageModelTask(DocumentTask):
    """The task in which one token is given, and all that follow it are predicted."""

    def example_lengths(self, source: float, target: float) -> tuple[float, float]:
        """Return 1 for the token that is given, and the document's length."""
        return 1, source


TASK = LanguageModelTask(
    name="language_model",
    noun="a language model",
    command="generate",
    stacks=("decoder",),
    examples=Windows,
    predictor=Generator,
    likelihood_metrics=("loss", "bits_per_byte", "perplexity"),
    defaults=UNSMOOTHED | {"decode": {"temperature": 0.8, "max_tokens": 200}},
    heads=(CAUSAL,),
    zero_shot_heads=(CAUSAL,),
)
