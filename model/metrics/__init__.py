"""Scores with their intervals. `base.py` says what a metric is, and `names.py` lists them all."""

from collections.abc import Iterable
from typing import Any

from .base import Metric, Outputs, Texts
from .measurement import Measurement, Measurements, pooled
from .names import METRICS, USUAL
from .references import References

__all__ = ["METRICS", "Measurement", "Measurements", "Metric", "Outputs", "pooled"]

Scores = dict[str, Any]  # one set's figures, as `summary` gives them


def metric_keys(
    paper: bool = False, tokenized: bool = False, usual: Iterable[str] = USUAL
) -> list[str]:
    """Return the keys of the usual metrics of translation, and of the further BLEUs asked for."""
    keys = list(usual)
    if paper:
        keys.append("paper_bleu")
    if tokenized:
        keys.append("tokenized_bleu")
    return keys


def measure(
    keys: Iterable[str], hypotheses: Texts, references: References, language: str | None = None
) -> dict[str, Measurement]:
    """Measure hypotheses against their references, with each of the metrics of these keys.

    `references` holds one list for each reference translation, as long as `hypotheses`.
    """
    outputs = Outputs(hypotheses, references, language)
    return {key: Measurement.of(METRICS[key], outputs) for key in keys}


def summary(measurements: Measurements, baseline: Measurements | None = None) -> Scores:
    """Return each metric's score `KEY`, its bootstrap's `KEY_mean` and `KEY_ci`, and its signature.

    With a baseline, `KEY_p` is the p-value of the paired test against it.
    """
    scores: Scores = {}
    for key, measurement in measurements.items():
        mean, half_width = measurement.interval
        scores |= {key: measurement.score, f"{key}_mean": mean, f"{key}_ci": half_width}
        if baseline:
            scores[f"{key}_p"] = measurement.p_value(baseline[key])
        scores[signature_key(key)] = measurement.signature
    return scores


def signature_key(key: str) -> str:
    """Return the key under which a set's scores hold this metric's signature."""
    return "signature" if key == "bleu" else f"{key}_signature"
