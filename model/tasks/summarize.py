"""Summarization: an encoder-decoder that answers a whole text at once."""

from .base import Task
from .predictor import Seq2SeqPredictor


class Summarizer(Seq2SeqPredictor):
    """A model whose answer to a text is its summary."""

    summarize = Seq2SeqPredictor.predict


TASK = Task(
    name="summarize",
    noun="a summarizer",
    command="summarize",
    reads="summaries",
    predictor=Summarizer,
    metrics=("rouge1", "rouge2", "rougeL"),
    pretraining="denoise",
    has_references=True,
)
