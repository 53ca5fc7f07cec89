"""Classification: one label for a text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ...data.text.normalization import tidy
from ...data.text.sides import LABELS
from ..prediction import Answer
from ..tokens import Example, Tokens
from .base import UNSMOOTHED, Examples, Row, Task
from .heads import CLASSIFIER
from .predictor import NetworkPredictor, Ranking

ANY_LABEL = np.zeros(1, np.int64)  # completes an example whose label is being asked for


class LabelledTexts(Examples):
    """Examples that pair a text with the number of its label."""

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The number of each label, which is its place among the network's outputs."""
        return {label: number for number, label in enumerate(self.task.labels)}

    def rows(self, source: str, target: str) -> list[Row]:
        """Return the text's one row, or no row for a label that training never saw."""
        number = self.numbers.get(tidy(target))
        if number is None:
            return []
        (tokens,) = self.tokenizer.encode([source], self.max_length)
        return [(tokens, np.array([number]))]


class Classifier(NetworkPredictor):
    """A model whose answers are labels, and whose scores are their probabilities."""

    classify = NetworkPredictor.predict

    def _rank(self, texts: list[Tokens], n: int) -> list[Ranking]:
        """Return the n likeliest labels of each encoded text."""
        labels = self.task.labels
        rankings = []
        for logits in self.logits([(text, ANY_LABEL) for text in texts]):
            probabilities, numbers = logits[0].softmax(0).topk(min(n, len(labels)))
            best_labels = [labels[number] for number in numbers.tolist()]
            answers = list(map(Answer, best_labels, probabilities.tolist()))
            rankings.append(Ranking(answers, answers[0].score))
        return rankings

    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        """Return the text as an example, and the label that the model gives it."""
        (prediction,) = self.predict_with_details([text])
        return (self._encode(text).tokens, ANY_LABEL), prediction.text


class ClassificationTask(Task):
    """The task whose one prediction for a text is among the labels of its training text."""

    def with_labels(self, collect_labels: Callable[[], Iterable[str]]) -> Self:
        """Return the task with the labels that `collect_labels` finds in the training text."""
        return replace(self, labels=tuple(collect_labels()))

    def continuing(self, parent: Task) -> Task:
        """Return the parent's task with its labels if that classifies too, and else this one."""
        return parent if isinstance(parent, ClassificationTask) else self

    def example_lengths(self, source: float, target: float) -> tuple[float, float]:
        """Return the source's length, and 1 for its label."""
        return source, 1

    def perplexities(self, losses: Iterable[float]) -> list[float]:
        """Return no perplexities, since a label is not a text."""
        return []

    def tokenized_sides(self, corpus_sides: Sequence[str]) -> Sequence[str]:
        """Return the name of the texts' side alone, since a label is not tokenized."""
        return corpus_sides[:1]


TASK = ClassificationTask(
    name="classify",
    noun="a classifier",
    command="classify",
    stacks=("encoder",),
    roles=LABELS,
    examples=LabelledTexts,
    predictor=Classifier,
    metrics=("accuracy", "macro_f1"),
    pretraining="masked_lm",
    defaults=UNSMOOTHED,
    options=("finetune.prompt",),
    heads=(CLASSIFIER,),
    added_parts=("head",),
    fewest_labels=2,
)
