"""What changes in a checkpoint before it is trained: its vocabulary, and its defaults."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..folder import ModelFolder
from ..settings import AverageSettings, LoraSettings, ModelSettings, TrainSettings
from ..tokenizer import PretrainedTokenizer
from ..vocabulary_files import pack
from .definition import Definition
from .library import files_of
from .prompts import frame_for, frames_for
from .reading import dropout_keys

EPOCHS = 3
RARE = -100.0  # the log-probability of a piece that is taken only where no other fits
# T5's weights are many times as large as those of other models, and so are its steps.
RATES = {"t5": 1e-3, "other": 5e-5}
LORA_RATES = {"t5": 3e-3, "other": 5e-4}


def for_training(
    parent: ModelFolder, settings: ModelSettings, characters: Iterable[str]
) -> tuple[bytes, Definition, list[str]]:
    """Its child's vocabulary and definition, and those of the characters that had to be added."""
    before, definition = PretrainedTokenizer(parent.vocabulary), Definition.of(parent.code)
    size, config, inner = before.vocab_size, dict(definition.config), before.inner
    if inner.convert_tokens_to_string(["a", "##a"]) != "aa":  # only WordPiece loses its spaces
        inner.clean_up_tokenization_spaces = False  # or "a .csv file" would become "a.csv file"
    added = sorted(before.lacks("".join(characters)))
    vocabulary = pack(_with_pieces(inner, added) if added else files_of(inner))
    after = PretrainedTokenizer(vocabulary)
    rows, grown = config.get("vocab_size", 0), after.vocab_size
    config |= {"vocab_size": max(rows, grown)} if added else {}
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


def _with_pieces(tokenizer: Any, added: list[str]) -> dict[str, bytes]:
    """As pieces of its model. An added token ends a word, and so would bring a space with it."""
    files = files_of(tokenizer)
    if "tokenizer.json" not in files:  # M2M100 numbers its languages after its pieces
        tokenizer.add_tokens(added)
        return files_of(tokenizer)
    whole, known = json.loads(files["tokenizer.json"]), tokenizer.get_vocab()
    model, normalizer = whole["model"], tokenizer.backend_tokenizer.normalizer
    plain = "".join(map(normalizer.normalize_str, added) if normalizer else added)
    prefixes = dict.fromkeys(["", model.get("continuing_subword_prefix") or ""])
    pieces = [prefix + each for each in sorted(set(plain) - {" "}) for prefix in prefixes]
    # Its added tokens keep their ids by becoming pieces too.
    later = sorted(known, key=known.get)[len(model["vocab"]) :]
    for piece in [*later, *(each for each in pieces if each not in known)]:
        if isinstance(model["vocab"], list):
            model["vocab"].append([piece, RARE])
        else:
            model["vocab"][piece] = len(model["vocab"])
    return files | {"tokenizer.json": json.dumps(whole, ensure_ascii=False).encode()}


@dataclass(frozen=True)
class Tuning:
    """How a checkpoint is trained, where its recipe does not say."""

    model_type: str
    left_out: list[str]  # the recipe's dotted keys
    lora: LoraSettings | None

    def training(
        self, given: TrainSettings, tokens: int, epoch_steps: Callable[[int], int]
    ) -> TrainSettings:
        """For this many tokens on the longer side. `epoch_steps` takes the size of a batch."""

        def filled(settings: TrainSettings, **usual: Any) -> TrainSettings:
            wanted = {key: each for key, each in usual.items() if f"train.{key}" in self.left_out}
            return replace(settings, **wanted)

        family = "t5" if "t5" in self.model_type else "other"
        settings = filled(
            given,
            batch_tokens=min(max(512, 1 << (tokens // 1000).bit_length()), 8192),
            learning_rate=(LORA_RATES if self.lora else RATES)[family],
            schedule="linear",
            clip_norm=1.0,
            label_smoothing=0.0,
            valid_sentences=200,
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

    def averaging(self, given: AverageSettings) -> AverageSettings:
        """The rate falls to nearly nothing, which does what averaging would."""
        return AverageSettings(last=1) if "average" in self.left_out else given
