"""Language modelling, as in GPT: predicting the next token, and so continuing a text."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from ... import InputError
from ..predictor import Answer
from ..tokens import Example, Tokens
from .base import UNSMOOTHED, Examples, NewRng, Row, Task
from .predictor import NetworkPredictor


class Windows(Examples):
    """A window runs on from one document into the next."""

    packs_rows = True

    def rows(self, source: str, target: str) -> list[Row]:
        return [(np.array([*chain(*self.tokenizer.encode_lines(source)), self.tokenizer.eos_id]),)]

    def example(self, row: Row, new_rng: NewRng) -> Example:
        return row[0][:1], row[0][1:]

    def held_out(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[Row], Tokens]:
        """Windows side by side, which predict every token once."""
        eos_id, size, lines = self.tokenizer.eos_id, self.max_length, []
        for *others, last in map(self.tokenizer.encode_lines, sources):
            lines += [*others, [*last, eos_id]]
        stream = np.array([eos_id, *chain(*lines)])
        starts = range(1, len(stream), size)
        windows: list[Row] = [(stream[at - 1 : at], stream[at : at + size]) for at in starts]
        return windows, np.repeat(np.arange(len(lines)), list(map(len, lines)))

    def question(self, source: str, target: str) -> tuple[str, str]:
        prompt = " ".join(source.lstrip()[:40].split(" ")[:2])
        return prompt, source.lstrip()[len(prompt) :][:200]

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        return [line for source in sources for line in source.split("\n")]


class Generator(NetworkPredictor):
    def generate(self, prompts: Iterable[str]) -> list[str]:
        """What follows each prompt, without the prompt. An empty one starts a document."""
        return self.predict(prompts)

    def stream(self, prompt: str = "") -> Iterator[str]:
        """The same for one prompt, piece by piece as it is written."""
        self._checked([prompt], 1)
        return (piece.text for piece in self._pieces(self._tokens(prompt, 1), 0) if piece.text)

    def n_best(self, texts: Iterable[str], n: int) -> list[list[Answer]]:
        """n draws for each prompt, with their log-probabilities."""
        return self._answers([self._tokens(text, 1) for text in self._checked(texts, n)], n)

    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        if len(tokens := self._tokens(text + (answer or ""), 1)) > (limit := self.max_length):
            raise InputError(f"The text has {len(tokens)} tokens, but the model reads {limit}.")
        return (np.array([self.tokenizer.eos_id]), tokens), answer or ""

    def _tokens(self, text: str, number: int) -> Tokens:
        return np.array(list(chain(*self.tokenizer.encode_lines(text))) or [self.tokenizer.eos_id])

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        def answer(prompt: Tokens, attempt: int) -> Answer:
            pieces, scores = zip(*self._pieces(prompt, attempt), strict=True)
            return Answer("".join(pieces), sum(scores))

        draws = range(n if self.decode.temperature else 1)
        return [sorted((answer(p, i) for i in draws), key=lambda a: -a.score) for p in texts]

    def _pieces(self, prompt: Tokens, attempt: int) -> Iterator[Answer]:
        """The text of each token, which is empty while a character is unfinished."""
        from ..search.sampling import continuation

        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        tokens = continuation(self.model, self.tokenizer, prompt.tolist(), self.decode, attempt)
        return (Answer(decoder.decode(self.tokenizer.spelling(t)), score) for t, score in tokens)


TASK = Task(
    name="language_model",
    noun="a language model",
    command="generate",
    stacks=("decoder",),
    reads="documents",
    examples=Windows,
    predictor=Generator,
    likelihood_metrics=("loss", "bits_per_byte", "perplexity"),
    defaults=UNSMOOTHED | {"decode": {"temperature": 0.8, "max_tokens": 200}},
    has_targets=False,
    open_ended=True,
)
