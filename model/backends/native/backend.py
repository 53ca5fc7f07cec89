"""The backend of a model on our own layers, or of a user's network."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .... import InputError
from ...description import FinetuningRequest, ModelDescription
from ...folder import CONFIG, ModelFolder
from ...settings import DROPOUTS, LoraSettings, ModelSettings
from ...vocabulary.alphabet import Alphabet
from ...vocabulary.extension import extend
from ...weights import Weights
from ..network_backend import NetworkBackend, cannot_express_directions
from ..older_formats import Reader
from .export_limits import check_settings

if TYPE_CHECKING:
    from torch import Tensor

    from ...network.base import Network

# Raise a kind's version when the same settings come to give a network with other parameters.
ATTENTION_VERSIONS = {"performer": 2}


@dataclass(frozen=True)
class NativeBackend(NetworkBackend):
    """Our own Transformer, with a user's attention or network if the settings name one."""

    settings: ModelSettings
    code: bytes = b""  # The content of `settings.code_file`.

    name = "native"
    description_file = CONFIG
    changeable_settings = DROPOUTS

    @classmethod
    def from_json(cls, stored: dict[str, Any], read: Reader) -> Self:
        """Return the backend that `to_json` has described. `read` gives a file of its folder."""
        settings = ModelSettings(**stored).portable()
        return cls(settings, read(settings.code_file) if settings.code_file else b"")

    def to_json(self) -> dict[str, Any]:
        """Return all of the settings, so that no later change of a default changes the model."""
        return asdict(self.settings.portable())

    def files(self, model: ModelDescription) -> dict[str, bytes]:
        """Return the user's Python file, if the network has one."""
        return {self.code_file: self.code} if self.code_file else {}

    def cache_key(self) -> dict[str, Any]:
        """Return the hash of the user's code, or the version of a kind of attention, if any."""
        if self.code:
            return {"code": hashlib.sha256(self.code).hexdigest()}
        version = ATTENTION_VERSIONS.get(self.settings.attention)
        return {"attention version": version} if version else {}

    @property
    def code_file(self) -> str:
        """The name of the user's Python file that the network runs, or an empty string."""
        return self.settings.portable().code_file

    @property
    def user_code(self) -> bytes:
        """The content of the user's Python file that the network runs, if there is one."""
        return self.code

    @property
    def shape(self) -> ModelSettings:
        """The settings, which hold the network's sizes."""
        return self.settings

    @property
    def has_attention_maps(self) -> bool:
        """Whether the network is our Transformer. A user's network shows no attention."""
        return not self.settings.network

    def new_network(self, vocab_size: int, labels: int = 0) -> "Network":
        """Build the network with random weights. This runs the user's code."""
        from .building import new_network

        return new_network(self.settings, vocab_size, labels, self.code)

    def recipe_settings(self) -> dict[str, Any]:
        """Return every key of `model`, with this model's value."""
        return {field.name: getattr(self.settings, field.name) for field in fields(self.settings)}

    def accept_finetuning(
        self, model: ModelDescription, request: FinetuningRequest, where: str
    ) -> dict[str, Any]:
        """Return the keys of `model` that a request gives. A prompt and 4 bits are refused."""
        if request.has_prompt:
            raise InputError(
                f"finetune.prompt is for a checkpoint that transformers runs, and {where} runs on "
                "attnflow's own layers."
            )
        if request.lora and request.lora.base:
            raise InputError(
                f"finetune.lora.base is for a checkpoint that transformers runs, and {where} runs "
                "on attnflow's own layers. Leave it out."
            )
        return request.settings

    def example_parts(self, parameter_names: list[str]) -> str:
        """Return some parts of our Transformer, for a message."""
        return "embedding, encoder, encoder.layers.0 and decoder.layers.*.cross_attention"

    def with_settings(self, settings: dict[str, Any]) -> Self:
        """Return the backend with these values for the keys that fine-tuning may change."""
        changes = {name: settings[name] for name in self.changeable_settings}
        return replace(self, settings=replace(self.settings, **changes))

    def for_training(
        self, model: ModelDescription, settings: dict[str, Any], alphabet: Alphabet
    ) -> tuple[ModelDescription, list[str]]:
        """Return the child to train, and the characters that its vocabulary has gained."""
        vocabulary, added = extend(model.vocabulary, alphabet)
        return replace(model, backend=self.with_settings(settings), vocabulary=vocabulary), added

    def finetuning_defaults(self, has_lora: bool) -> dict[str, Any]:
        """Return the peak learning rate for a model of this width. Adapters take ten times that."""
        rate = 3e-4 if self.settings.d_model < 512 else 5e-5
        return {"learning_rate": 10 * rate if has_lora else rate}

    def merge_adapters(
        self,
        model: ModelDescription,
        parent: ModelDescription,
        weights: Weights,
        settings: LoraSettings,
        checkpoints: Sequence[Mapping[str, "Tensor"]],
    ) -> list[Mapping[str, "Tensor"]]:
        """Return the model's whole weights at each checkpoint of LoRA, merged as they are read."""
        from ...network.adapters import merged_weights

        return [merged_weights(weights, checkpoint, settings) for checkpoint in checkpoints]

    def check_export(self, model: ModelDescription, format: str) -> None:
        """Raise InputError if a format cannot express the model's task, network or directions."""
        model.task.require_exportable()
        # Marian's tokenizer in `transformers` gives the language tokens of a Marian model alone.
        lacks_tokens = bool(model.directions) and model.vocabulary.sentencepiece_model is not None
        check_new_model(self.settings, lacks_tokens, format)

    def write_export(
        self, model: ModelDescription, weights: Weights, format: str, precision: str, path: Path
    ) -> None:
        """Write the model for CTranslate2, or as a Marian or Pegasus model for `transformers`."""
        if format == "ctranslate2":
            from .to_ctranslate2 import write
        else:
            from .to_huggingface import write
        write(ModelFolder.of(model, weights), self.settings, precision, path)


def check_new_model(settings: ModelSettings, is_multilingual: bool, format: str) -> None:
    """Raise InputError if a format cannot express a model with a vocabulary of our own."""
    check_settings(settings, format)
    if is_multilingual and format == "huggingface":
        raise cannot_express_directions(format, "ctranslate2")
