"""Scores with their intervals. Those of translations are sacreBLEU's, and ROUGE is Google's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .measurement import Measurement, joined
from .metrics import USUAL, Texts, count
from .tokenizers import tokenizer_for

__all__ = ["Measurement", "joined", "tokenizer_for"]

Measurements = Mapping[str, Measurement]  # by the metric's key
Scores = dict[str, Any]  # see `summary`


def metric_keys(
    paper: bool = False, tokenized: bool = False, usual: Iterable[str] = USUAL
) -> list[str]:
    return [*usual, *["paper_bleu"] * paper, *["tokenized_bleu"] * tokenized]


def measure(
    keys: Iterable[str], hypotheses: Texts, references: Sequence[Texts], language: str | None = None
) -> dict[str, Measurement]:
    """`references` holds one list for each reference translation, as long as `hypotheses`."""
    return {key: Measurement(key, *count(key, hypotheses, references, language)) for key in keys}


def summary(measurements: Measurements, baseline: Measurements | None = None) -> Scores:
    """For each metric: `KEY`, `KEY_mean`, `KEY_ci` and its signature. With a baseline, `KEY_p`."""
    scores: Scores = {}
    for key, each in measurements.items():
        mean, half_width = each.interval
        scores |= {key: each.score, f"{key}_mean": mean, f"{key}_ci": half_width}
        if baseline:
            scores[f"{key}_p"] = each.p_value(baseline[key])
        scores[signature_key(key)] = each.signature
    return scores


def signature_key(key: str) -> str:
    return "signature" if key == "bleu" else f"{key}_signature"
