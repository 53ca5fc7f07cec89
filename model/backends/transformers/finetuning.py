"""What changes in a checkpoint before it is trained: its vocabulary, and its defaults."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...folder import ModelFolder
from ...settings import AverageSettings, LoraSettings, ModelSettings, TrainSettings
from ...vocabulary.alphabet import Alphabet
from ...vocabulary.extension import extend
from ...vocabulary.tokenizer import PretrainedTokenizer
from .definition import Definition
from .prompts import frame_for, frames_for
from .reading import dropout_keys

EPOCHS = 3
# T5's weights are many times as large as those of other models, and so are its steps.
RATES = {"t5": 1e-3, "other": 5e-5}
LORA_RATES = {"t5": 3e-3, "other": 5e-4}


def for_training(
    parent: ModelFolder, settings: ModelSettings, alphabet: Alphabet
) -> tuple[bytes, Definition, list[str]]:
    """Its child's vocabulary and definition, and those of the characters that had to be added."""
    definition = Definition.of(parent.code)
    config = dict(definition.config)
    size = PretrainedTokenizer(parent.vocabulary).vocab_size
    vocabulary, added = extend(parent.vocabulary, alphabet)
    after = PretrainedTokenizer(vocabulary)
    after.inner.split_special_tokens = False  # a prompt may hold some
    rows, grown = config.get("vocab_size", 0), after.vocab_size
    if grown > size:
        config["vocab_size"] = max(rows, grown)
    if settings.dropout != parent.settings.dropout:
        config |= dict.fromkeys(dropout_keys(config), float(settings.dropout))
    # Limits such as a summary's least length suited the parent's text, and not this one.
    generation = {k: v for k, v in definition.generation.items() if k.endswith("_token_id")}
    generation |= {"max_length": settings.max_length} if generation else {}
    frame = frame_for(after.inner, config, definition.head, definition.prompt)
    frames = frames_for(after.inner, config, definition.head, definition.frames)
    child = replace(
        definition, config=config, generation=generation, frame=frame, frames=frames, tuned=True
    )
    return vocabulary, replace(child, new_tokens=list(range(size, grown)), parent_rows=rows), added


def native_rate(d_model: int) -> float:
    """The peak rate for fine-tuning a model of this width on our own layers."""
    return 3e-4 if d_model < 512 else 5e-5


@dataclass(frozen=True)
class Tuning:
    """How a parent model is trained further, where the recipe does not say."""

    model_type: str | None  # None for a model on our own layers
    left_out: list[str]  # the recipe's dotted keys
    lora: LoraSettings | None
    d_model: int = 0  # of a model on our own layers

    def training(
        self, given: TrainSettings, tokens: int, epoch_steps: Callable[[int], int]
    ) -> TrainSettings:
        """For this many tokens on the longer side. `epoch_steps` takes the size of a batch."""

        def filled(settings: TrainSettings, **usual: Any) -> TrainSettings:
            wanted = {key: each for key, each in usual.items() if f"train.{key}" in self.left_out}
            return replace(settings, **wanted)

        settings = filled(
            given,
            batch_tokens=min(max(512, 1 << (tokens // 1000).bit_length()), 8192),
            schedule="linear",
            clip_norm=1.0,
            **self._for_its_kind(),
        )
        if "train.steps" in self.left_out:
            settings = replace(settings, epochs=given.epochs or EPOCHS)
        steps = (settings := settings.in_steps(epoch_steps)).steps
        return filled(
            settings,
            warmup_steps=min(max(1, steps // 20), 500),
            checkpoint_every=min(-(-steps // 4), TrainSettings.checkpoint_every),
            log_every=min(max(1, steps // 30), TrainSettings.log_every),
        )

    def _for_its_kind(self) -> dict[str, Any]:
        if self.model_type is None:
            return {"learning_rate": native_rate(self.d_model)}
        family = "t5" if "t5" in self.model_type else "other"
        rate = (LORA_RATES if self.lora else RATES)[family]
        return {"learning_rate": rate, "label_smoothing": 0.0, "valid_sentences": 200}

    def averaging(self, given: AverageSettings) -> AverageSettings:
        """The rate falls to nearly nothing, which does what averaging would."""
        return AverageSettings(last=1) if "average" in self.left_out else given
