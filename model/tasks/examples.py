"""How each task's text becomes examples.

A text is tokenized once, into rows. Rows become examples anew in every batch, which is where noise
comes in. The loop sees only examples: something given, and something to predict.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from ..settings import NoiseSettings
from ..tokens import Tokens
from ..vocabulary import Vocabulary, tidy
from . import Task
from .noise import masked, without_spans

Row = tuple[Tokens, ...]
AnyBatch = TypeVar("AnyBatch", bound=Any)
MASK = "<mask>"


class Pairs:
    """Translation and summarization. What does not fit is cut off."""

    window: int | None = None  # if rows are laid end to end, and cut into windows of this length

    def __init__(self, task: Task, vocabulary: Vocabulary, max_length: int) -> None:
        self.task, self.vocabulary, self.max_length = task, vocabulary, max_length

    def rows(self, source: str, target: str) -> list[Row]:
        encode, limit = self.vocabulary.encode, self.max_length
        return [(*encode([source], limit), *encode([target], limit, target=True))]

    def example(self, row: Row, random: Generator) -> Row:
        return row

    def batches(self, batches: Iterable[AnyBatch], seed: int) -> Iterator[AnyBatch]:
        """The noise follows from the seed and the batch's place, so any resume draws the same."""
        for batch in batches:
            random = np.random.default_rng([seed, *batch.next_position, 1])
            yield replace(batch, examples=[self.example(row, random) for row in batch.examples])

    def held_out(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[Row], Tokens]:
        """Examples, and for each of their predictions the item that it counts for.

        A text's noise follows from that text alone, so that every run is scored on the same.
        """
        examples, owners = [], []
        for number, (source, target) in enumerate(zip(sources, targets, strict=True)):
            random = np.random.default_rng(zlib.crc32(source.encode()))
            for row in self.rows(source, target):
                examples.append(example := self.example(row, random))
                owners += [number] * len(example[1])
        return examples, np.array(owners, dtype=np.int64)

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        """What a score's interval resamples, each on one line."""
        return list(sources)

    def question(self, source: str, target: str) -> tuple[str, str]:
        """Something to ask the model about this text, and the right answer."""
        return source, target


class Labelled(Pairs):
    def __init__(self, task: Task, vocabulary: Vocabulary, max_length: int) -> None:
        super().__init__(task, vocabulary, max_length)
        self.numbers = {label: number for number, label in enumerate(task.labels)}

    def rows(self, source: str, target: str) -> list[Row]:
        """None for a label that training never saw."""
        (tokens,), number = (
            self.vocabulary.encode([source], self.max_length),
            self.numbers.get(tidy(target)),
        )
        return [] if number is None else [(tokens, np.array([number]))]


class Windows(Pairs):
    """Next-token prediction. A window runs on from one document into the next."""

    def __init__(self, task: Task, vocabulary: Vocabulary, max_length: int) -> None:
        super().__init__(task, vocabulary, max_length)
        self.window = max_length

    def lines(self, text: str) -> list[list[int]]:
        """The tokens of each line with its line break. The last line has none."""
        *lines, last = text.split("\n")
        return list(map(self.vocabulary.encode_exactly, [*(f"{line}\n" for line in lines), last]))

    def rows(self, source: str, target: str) -> list[Row]:
        tokens = [token for line in self.lines(source) for token in line]
        return [(np.array([*tokens, self.vocabulary.end]),)]

    def example(self, row: Row, random: Generator) -> Row:
        return row[0][:1], row[0][1:]

    def held_out(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[Row], Tokens]:
        """Windows side by side, which predict every token once."""
        end, lines = self.vocabulary.end, []
        for *others, last in map(self.lines, sources):
            lines += [*others, [*last, end]]
        stream = np.array([end, *(token for line in lines for token in line)])
        starts = range(1, len(stream), self.max_length)
        windows: list[Row] = [
            (stream[at - 1 : at], stream[at : at + self.max_length]) for at in starts
        ]
        return windows, np.repeat(np.arange(len(lines)), list(map(len, lines)))

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        return [line for source in sources for line in source.split("\n")]

    def question(self, source: str, target: str) -> tuple[str, str]:
        prompt = " ".join(source.lstrip()[:40].split(" ")[:2])
        return prompt, source.lstrip()[len(prompt) :][:200]


class Masked(Pairs):
    """Masked tokens. A long text is cut into even parts."""

    @property
    def noise(self) -> NoiseSettings:
        return self.task.noise or NoiseSettings()

    def rows(self, source: str, target: str) -> list[Row]:
        (tokens,) = self.vocabulary.encode([source])
        count = -((1 - len(tokens)) // (self.max_length - 1))
        parts = np.array_split(tokens[:-1], count) if count else []
        return [(np.append(part, self.vocabulary.end),) for part in parts]

    def example(self, row: Row, random: Generator) -> Row:
        return masked(row[0], self.noise.share, self.vocabulary, random)

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        return list(map(tidy, sources))

    def question(self, source: str, target: str) -> tuple[str, str]:
        (tokens,) = self.vocabulary.encode(
            [source.replace(MASK, " ")], min(30, self.max_length // 2)
        )
        text = self.vocabulary.decode(tokens[:-1].tolist()).rstrip("\ufffd")  # half a character
        words = text.split(" ")
        return " ".join([*words[: len(words) // 2], MASK, *words[len(words) // 2 + 1 :]]), text


class Noised(Masked):
    """Hidden spans, for an encoder-decoder."""

    def example(self, row: Row, random: Generator) -> Row:
        (tokens,), noise = row, self.noise
        shown, spans = without_spans(tokens, noise.share, noise.span, self.vocabulary.mask, random)
        if noise.kind == "infilling":
            return shown, tokens
        return shown, np.append(spans[:-1][: self.max_length - 1], spans[-1])


EXAMPLES: dict[str, type[Pairs]] = {
    "translate": Pairs,
    "language_model": Windows,
    "masked_lm": Masked,
    "classify": Labelled,
    "denoise": Noised,
    "summarize": Pairs,
}


def examples_for(task: Task, vocabulary: Vocabulary, max_length: int) -> Pairs:
    return EXAMPLES[task.name](task, vocabulary, max_length)
