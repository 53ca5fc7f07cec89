"""The metrics that are not sacreBLEU's: each text's counts, and the formula over some texts'."""

import math
from collections.abc import Callable, Sequence
from hashlib import blake2b
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from ...data.text.normalization import tidy

Rows = NDArray[np.float64]
Counted = tuple[list[list[float]], str]  # a row for each text, and the signature


def _ratio(rows: Rows) -> float:
    above, below = rows.sum(axis=0)
    return float(above / below) if below else 0.0


def _macro_f1(rows: Rows) -> float:
    """Over the labels that are right or given for some text. A row is those two."""
    labels, numbers = np.unique(rows, return_inverse=True)
    right, given = numbers.reshape(rows.shape).T
    hits = np.bincount(right[right == given], minlength=len(labels))
    return float(np.mean(2 * hits / np.bincount(numbers.ravel())))


FORMULAS: dict[str, Callable[[Rows], float]] = {
    **dict.fromkeys(("comet", "rouge1", "rouge2", "rougeL"), _ratio),
    **dict.fromkeys(("accuracy", "loss", "bits_per_byte"), _ratio),
    "perplexity": lambda rows: math.exp(min(_ratio(rows), 700)),
    "macro_f1": _macro_f1,
}


def count(key: str, answers: Sequence[str], references: Sequence[Sequence[str]]) -> Counted:
    """`references` holds, for each text, its right answers."""
    if key.startswith("rouge"):
        return _rouge(key, answers, references)
    pairs = [(tidy(right[0]), given) for right, given in zip(references, answers, strict=True)]
    if key == "accuracy":
        return [[int(right == given), 1] for right, given in pairs], "nrefs:1|match:exact"
    return [list(map(_number, pair)) for pair in pairs], "nrefs:1|match:exact|average:macro"


def _number(label: str) -> float:
    """The same in every part of a set, and small enough for a float to hold."""
    return int.from_bytes(blake2b(label.encode(), digest_size=6).digest())


def _rouge(key: str, answers: Sequence[str], references: Sequence[Sequence[str]]) -> Counted:
    """The F-measure against the reference that suits best."""
    from rouge_score.rouge_scorer import RougeScorer

    from .tokenizers import RougeWords

    scorer = RougeScorer([key], tokenizer=RougeWords())
    texts = zip(references, answers, strict=True)
    rows = [[100 * scorer.score_multi(right, answer)[key].fmeasure, 1] for right, answer in texts]
    numbers = {len(right) for right in references}
    number = numbers.pop() if len(numbers) == 1 else "var"
    return rows, f"nrefs:{number}|best:yes|stem:yes|rouge-score:{version('rouge-score')}"
