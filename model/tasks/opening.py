"""From a network or a model folder to the object that answers texts for its task."""

from ..decoding.translator import Translator
from ..folder import ModelFolder
from ..network.families import stored_network
from ..network.transformer import Transformer
from ..settings import DecodeSettings
from ..vocabulary import Vocabulary
from . import TRANSLATE, Task
from .answering import TextModel
from .classifying import Classifier
from .filling import SpanFiller, TokenFiller
from .generating import Generator
from .rewriting import Summarizer

CLASSES: dict[str, type[TextModel]] = {
    "language_model": Generator,
    "masked_lm": TokenFiller,
    "classify": Classifier,
    "denoise": SpanFiller,
    "summarize": Summarizer,
}


def answerer(
    model: Transformer, vocabulary: Vocabulary, decode: DecodeSettings, task: Task
) -> Translator | TextModel:
    if task == TRANSLATE:
        return Translator(model, vocabulary, decode)
    return CLASSES[task.name](model, vocabulary, decode, task)


def open_model(
    folder: ModelFolder, decode: DecodeSettings, device: str | None = None
) -> Translator | TextModel:
    if folder.task == TRANSLATE:  # which also has languages
        return Translator.of(folder, decode, device)
    network = stored_network(folder, device)
    return answerer(network, Vocabulary(folder.vocabulary), decode, folder.task)
