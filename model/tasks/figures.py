"""The names of the scores, how each is written, and which of a task's counts most."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple


class Figure(NamedTuple):
    title: str
    decimals: int = 2
    sign: int = 1  # -1 where lower is better

    def written(self, value: float, fewer: int = 0, form: str = "") -> str:
        return f"{value:{form}.{self.decimals - fewer}f}"


FIGURES = {
    "bleu": Figure("BLEU"),
    "chrf": Figure("chrF"),
    "chrfpp": Figure("chrF++"),
    "ter": Figure("TER", sign=-1),
    "paper_bleu": Figure("Paper's BLEU"),
    "tokenized_bleu": Figure("Tokenized BLEU"),
    "comet": Figure("COMET"),
    "rouge1": Figure("ROUGE-1"),
    "rouge2": Figure("ROUGE-2"),
    "rougeL": Figure("ROUGE-L"),
    "accuracy": Figure("accuracy", 4),
    "macro_f1": Figure("macro F1", 4),
    "bits_per_byte": Figure("bits per byte", 4, -1),
    "loss": Figure("loss", 4, -1),
    "perplexity": Figure("perplexity", 2, -1),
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
    figure = FIGURES[key := headline(scores)]
    return f"{figure.title} {figure.written(scores[key], fewer=1)}"


def with_interval(scores: Mapping[str, Any], key: str) -> str:
    return " ± ".join(FIGURES[key].written(scores.get(name, 0)) for name in (key, f"{key}_ci"))
