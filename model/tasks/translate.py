"""Translation, the paper's task."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ...data.text.sides import Languages
from ..predictor import Predictor
from ..settings import AUGMENTATIONS, DecodeSettings
from ..vocabulary.tokenizer import Tokenizer
from .sizing import SizingAdvice
from .text_to_text import TextToTextTask

TRANSLATION_OPTIONS = (
    *("data.directions", "decode.glossary", "export", "clean.language_id", "synthetic text"),
    *("evaluate.comet", "evaluate.paper_bleu", "evaluate.tokenized_bleu", "train.sampled_softmax"),
    *(f"train.{key}" for key in AUGMENTATIONS),
)
# These blocks learn far faster. They have been measured for translation alone.
SIZING = SizingAdvice(
    blocks={"positions": "rotary", "activation": "swiglu"},
    feed_forward_share=0.75,
    step_cost=1.1,
    is_tuned_with_muon=True,
    spared_epochs=1,
)


class TranslationTask(TextToTextTask):
    """The default task, which drops the pairs that are too long, and whose models export."""

    def language_pairs(self, directions: Iterable[tuple[str, str]]) -> list[Languages]:
        """Return all these directions, since the sides of a translation model are languages."""
        return [Languages(*direction) for direction in directions]

    def checkpoint_decode(self, stated: DecodeSettings) -> DecodeSettings:
        """Return the checkpoint's search, but with a limit that follows each source's length."""
        return replace(stated, max_tokens=0, max_extra_tokens=DecodeSettings.max_extra_tokens)

    def exported_decode(self, decode: DecodeSettings) -> DecodeSettings:
        """Return all the settings, since an export must translate as its model does."""
        return decode

    def row_maker(self, tokenizer: Tokenizer, max_length: int) -> None:
        """Return None, since a pair is stored whole or not at all."""

    def texts_to_draw(self, sources: list[str], characters: int) -> list[str]:
        """Return the sources alone, since a translation is drawn only of a whole sentence."""
        return sources

    @property
    def fate_of_long_texts(self) -> str:
        """The words that say that a long text is divided."""
        return "translated in parts"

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
    predictor=_translator,
    metrics=("bleu", "chrf", "chrfpp", "ter"),
    likelihood_metrics=(),
    options=(*TextToTextTask.options, *TRANSLATION_OPTIONS),
    required_data=("source", "target"),
    sizing=SIZING,
)
