"""The names of the scores, how each is written, and which of a task's counts most."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple


class Metric(NamedTuple):
    title: str
    decimals: int = 2
    sign: int = 1  # -1 where lower is better

    def written(self, value: float, fewer: int = 0, form: str = "") -> str:
        return f"{value:{form}.{self.decimals - fewer}f}"


METRICS = {
    "bleu": Metric("BLEU"),
    "chrf": Metric("chrF"),
    "chrfpp": Metric("chrF++"),
    "ter": Metric("TER", sign=-1),
    "paper_bleu": Metric("Paper's BLEU"),
    "tokenized_bleu": Metric("Tokenized BLEU"),
    "comet": Metric("COMET"),
    "rouge1": Metric("ROUGE-1"),
    "rouge2": Metric("ROUGE-2"),
    "rougeL": Metric("ROUGE-L"),
    "accuracy": Metric("accuracy", 4),
    "macro_f1": Metric("macro F1", 4),
    "bits_per_byte": Metric("bits per byte", 4, -1),
    "loss": Metric("loss", 4, -1),
    "perplexity": Metric("perplexity", 2, -1),
}
PER_TOKEN = ("loss", "perplexity")  # which compare only between models with one vocabulary


def headline(scores: Container[str]) -> str:
    """The score that ranks runs and moves the champion."""
    return next(key for key in ("bleu", "rouge1", "bits_per_byte", "accuracy") if key in scores)


def for_one_text(scores: Container[str]) -> str:
    """The score that means something for a single text, as BLEU and accuracy do not."""
    return next(key for key in ("chrf", "rouge1", "bits_per_byte", "loss") if key in scores)


def leading(scores: Container[str]) -> list[str]:
    """The few that a small table has room for, the headline first."""
    others = [key for key in ("chrf", "rouge2", "rougeL", "macro_f1", "loss") if key in scores]
    return [headline(scores), *others]


def brief(scores: Mapping[str, Any]) -> str:
    """Such as "BLEU 27.3"."""
    metric = METRICS[key := headline(scores)]
    return f"{metric.title} {metric.written(scores[key], fewer=1)}"


def with_interval(scores: Mapping[str, Any], key: str) -> str:
    return " ± ".join(METRICS[key].written(scores.get(name, 0)) for name in (key, f"{key}_ci"))
