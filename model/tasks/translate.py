"""Translation, the paper's task."""

from collections.abc import Sequence
from typing import Any

from ..predictor import Predictor
from .base import Task


class TranslationTask(Task):
    """The default task, which drops the pairs that are too long, and whose models export."""

    def tokenized_sides(self, corpus_sides: Sequence[str]) -> Sequence[str]:
        """Return "source" and "target", since a side may hold several languages."""
        return "source", "target"

    def count_truncated(self, full_sources: int) -> int:
        """Return 0, since a pair that is too long is dropped, and not cut."""
        return 0

    def require_exportable(self) -> None:
        """Accept the model, since every export format translates."""

    def described(self) -> dict[str, Any]:
        """Return no entry, since a key or a config that names no task is of translation."""
        return {}


def _translator(*arguments: Any) -> Predictor:
    """Return a network's `Translator`, whose libraries a bare training loop does not need."""
    from ..translation.translator import Translator

    return Translator.of_network(*arguments)


TASK = TranslationTask(
    name="translate",
    noun="a translation model",
    command="translate",
    reads="pairs",
    predictor=_translator,
    metrics=("bleu",),
    likelihood_metrics=(),
    translates=True,
    has_references=True,
)
