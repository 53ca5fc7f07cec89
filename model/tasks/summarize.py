"""Summarization: an encoder-decoder that answers a whole text at once."""

from ...data.text.sides import SUMMARIES
from .predictor import Seq2SeqPredictor
from .sizing import SizingAdvice
from .text_to_text import TextToTextTask


class Summarizer(Seq2SeqPredictor):
    """A model whose answer to a text is its summary."""

    summarize = Seq2SeqPredictor.predict


TASK = TextToTextTask(
    name="summarize",
    noun="a summarizer",
    command="summarize",
    roles=SUMMARIES,
    predictor=Summarizer,
    metrics=("rouge1", "rouge2", "rougeL"),
    pretraining="denoise",
    sizing=SizingAdvice(spared_epochs=1),
)
