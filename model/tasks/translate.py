"""Translation, the paper's task."""

from ..translation.translator import Translator
from .base import Task

TASK = Task(
    name="translate",
    noun="a translation model",
    command="translate",
    reads="pairs",
    predictor=Translator.of_network,
    metrics=("bleu",),
    likelihood_metrics=(),
    translates=True,
    has_references=True,
)
