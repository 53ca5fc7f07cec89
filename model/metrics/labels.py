"""The metrics of a classifier: accuracy and macro F1."""

from hashlib import blake2b

import numpy as np

from ...data.text.normalization import tidy
from .base import CountArray, Counts, Metric, Outputs, RatioMetric, Statistics


class Accuracy(RatioMetric):
    """The share of texts that got the right label."""

    def statistics(self, outputs: Outputs) -> Statistics:
        """Count for each text one hit or none, out of one."""
        counts: Counts = [[int(gold == given), 1] for gold, given in _label_pairs(outputs)]
        return Statistics(counts, "nrefs:1|match:exact")


class MacroF1(Metric):
    """The mean F1 of the labels that are right for some text, or were given to one."""

    def statistics(self, outputs: Outputs) -> Statistics:
        """Return for each text its right label and its predicted label, as numbers."""
        counts = [[_label_id(gold), _label_id(given)] for gold, given in _label_pairs(outputs)]
        return Statistics(counts, "nrefs:1|match:exact|average:macro")

    def score(self, counts: Counts | CountArray) -> float:
        """Return the macro F1 of texts that have these right and predicted labels."""
        rows = np.asarray(counts, dtype=np.float64)
        labels, indices = np.unique(rows, return_inverse=True)
        gold, given = indices.reshape(rows.shape).T
        hits = np.bincount(gold[gold == given], minlength=len(labels))
        mentions = np.bincount(indices.ravel())
        return float(np.mean(2 * hits / mentions))


def _label_pairs(outputs: Outputs) -> list[tuple[str, str]]:
    """Return each text's right label, and the label that it was given."""
    return [(tidy(references[0]), given) for given, references in outputs.lines]


def _label_id(label: str) -> float:
    """Hash a label to a number that is the same in every batch, and that a float holds exactly."""
    return int.from_bytes(blake2b(label.encode(), digest_size=6).digest())
