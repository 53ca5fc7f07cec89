"""Classification: one label for a text."""

from functools import cached_property

import numpy as np

from ...data.text.normalization import tidy
from ..predictor import Answer
from ..tokens import Example, Tokens
from .base import UNSMOOTHED, Examples, Row, Task
from .predictor import NetworkPredictor

ANY_LABEL = np.zeros(1, np.int64)


class LabelledTexts(Examples):
    @cached_property
    def numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.task.labels)}

    def rows(self, source: str, target: str) -> list[Row]:
        """None for a label that training never saw."""
        if (number := self.numbers.get(tidy(target))) is None:
            return []
        return [(*self.tokenizer.encode([source], self.max_length), np.array([number]))]


class Classifier(NetworkPredictor):
    classify = NetworkPredictor.predict  # `n_best` gives the likeliest labels with probabilities

    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        return (self._tokens(text, 1), ANY_LABEL), self.predict([text])[0]

    def _answers(self, texts: list[Tokens], n: int) -> list[list[Answer]]:
        labels, logits = self.task.labels, self.logits([(text, ANY_LABEL) for text in texts])
        best = (row[0].softmax(0).topk(min(n, len(labels))) for row in logits)
        return [
            [Answer(labels[i], p) for p, i in zip(ps.tolist(), numbers.tolist(), strict=True)]
            for ps, numbers in best
        ]


TASK = Task(
    name="classify",
    noun="a classifier",
    command="classify",
    stacks=("encoder",),
    reads="labels",
    examples=LabelledTexts,
    predictor=Classifier,
    metrics=("accuracy", "macro_f1"),
    pretraining="masked_lm",
    defaults=UNSMOOTHED,
    has_labels=True,
)
