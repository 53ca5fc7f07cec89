"""The backend of a public checkpoint, and of a model that was fine-tuned from one."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .... import InputError
from ...description import FinetuningRequest, Model, ModelDescription, Use
from ...folder import OWN_CONFIG, ModelFolder
from ...libraries import need
from ...safetensors_format import NamedTensors
from ...settings import PRETRAINED, LoraSettings
from ...vocabulary.alphabet import Alphabet
from ...weights import FLOAT_DTYPES, Weights, main_dtype, write_weights
from ..network_backend import NetworkBackend, cannot_express_directions
from . import exporting
from .checkpoint import CheckpointConfig, CheckpointShape
from .finetuning import child_checkpoint, learning_rate, with_reserved_tokens_banned
from .prompts import require_learnt_direction
from .task_setup import decode_for, fit_checkpoint, languages_of

if TYPE_CHECKING:
    from torch import Tensor

    from ...network.base import Network

USUAL_LENGTH = 1024  # The most that model.max_length is, unless a recipe asks for more.


@dataclass(frozen=True)
class TransformersBackend(NetworkBackend):
    """A model that `transformers` builds from its own config, and loads by `from_pretrained`."""

    checkpoint: CheckpointConfig
    sizes: CheckpointShape

    name = "transformers"
    description_file = OWN_CONFIG
    requirements = ("transformers",)
    changeable_settings = ("dropout", "max_length")
    can_be_fitted = True
    may_overflow_in_fp16 = True

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the backend that `to_json` has described."""
        checkpoint = CheckpointConfig.from_json(stored["checkpoint"])
        return cls(checkpoint, CheckpointShape(**stored["shape"]))

    def to_json(self) -> dict[str, Any]:
        """Return the checkpoint's config, its prompt and its sizes as plain values."""
        return {"shape": asdict(self.sizes), "checkpoint": self.checkpoint.to_json()}

    def files(self, model: ModelDescription) -> dict[str, bytes]:
        """Return the config files with which the folder opens in `transformers` too."""
        return self.checkpoint.files(model.task.labels)

    def cache_key(self) -> dict[str, Any]:
        """Return the hash of the checkpoint's config and prompt."""
        serialized = json.dumps(self.checkpoint.to_json(), sort_keys=True).encode()
        key = {"code": hashlib.sha256(serialized).hexdigest()}
        if self.checkpoint.grows_untied_output:
            key["output layer"] = "the parent's"  # Older trainings in the store replaced it.
        return key

    @property
    def shape(self) -> CheckpointShape:
        """The sizes that the checkpoint's config states."""
        return self.sizes

    @property
    def precision(self) -> str:
        """The precision that the checkpoint's config states, such as `bf16`."""
        names = {dtype: name for name, dtype in FLOAT_DTYPES.items()}
        return names.get(self.checkpoint.config.get("dtype", ""), "fp32")

    @property
    def mapped_dtype(self) -> str | None:
        """The dtype in which LoRA leaves the frozen matrices on disk: the checkpoint's own."""
        return FLOAT_DTYPES[self.precision]

    def as_stored(self, tensors: NamedTensors) -> NamedTensors:
        """Return the tensors in the checkpoint's dtype, converted one at a time."""
        from .precision import in_own_dtype

        return in_own_dtype(self.checkpoint, tensors)

    def new_network(self, vocab_size: int, labels: int = 0) -> "Network":
        """Build the library's model, which has shapes and no values until it is given weights."""
        from .network import PretrainedNetwork

        return PretrainedNetwork(self.checkpoint, self.sizes, vocab_size, labels)

    @property
    def is_untuned(self) -> bool:
        """Whether the task and the languages are still open, as attnflow has not trained it."""
        return not self.checkpoint.tuned

    @property
    def head(self) -> str:
        """The library's name for the model's head, such as `CausalLM`."""
        return self.checkpoint.head

    @property
    def prompt(self) -> str:
        """The prompt around each text, with `{text}` in the text's place, or an empty string."""
        return self.checkpoint.prompt

    @property
    def template_tokens(self) -> int:
        """The number of tokens that the prompt and the special tokens add to each text."""
        return len(self.checkpoint.template.tokens)

    @property
    def lacking_languages(self) -> Sequence[str]:
        """The languages that it was fitted to, and gets codes for only when it is fine-tuned."""
        return self.checkpoint.lacking_languages

    def fitted(self, model: Model, use: Use, where: str) -> Model:
        """Return the model with the head, the prompt and the language codes for a use."""
        task = (use.task or model.task).continuing(model.task)
        use = use._replace(
            task=task, source=use.source or model.source, target=use.target or model.target
        )
        checkpoint = self.checkpoint
        is_fitted_already = (
            checkpoint.longest > 0
            and (task, use.source, use.target) == (model.task, model.source, model.target)
            and not (use.directions or checkpoint.templates or checkpoint.lacking_languages)
            and use.prompt in (None, checkpoint.prompt)
        )
        if is_fitted_already:
            return model
        try:
            return self.fit(model, use)
        except InputError as error:
            raise type(error)(f"{where}: {error}.") from None

    def fit(self, model: Model, use: Use) -> Model:
        """Return the model fitted anew to a use that names both languages."""
        task = use.task or model.task
        checkpoint, vocabulary = fit_checkpoint(self.checkpoint, model.vocabulary, task, use)
        sizes = replace(self.sizes, max_length=min(checkpoint.longest, USUAL_LENGTH))
        return replace(
            model,
            backend=replace(self, checkpoint=checkpoint, sizes=sizes),
            vocabulary=vocabulary,
            task=task,
            source=str(use.source),
            target=str(use.target),
            directions=use.directions,
            decode=model.decode if task == model.task else decode_for(task, checkpoint),
        )

    def fitted_without_training(self, model: Model, use: Use, where: str) -> Model:
        """Return an untuned checkpoint fitted to a use. A task that it cannot do is left out."""
        if self.checkpoint.tuned:
            return model
        task = use.task or model.task
        if task.name == model.task.name or self.checkpoint.head not in task.zero_shot_heads:
            use = use._replace(task=None)
        model = self.fitted(model, use, where)
        for languages in model.task.language_pairs([(model.source, model.target)]):
            require_learnt_direction(self.checkpoint, languages, where)
        return model

    def finished(self, model: Model) -> Model:
        """Return the model with generation settings that ban the tokens which decoding deletes."""
        checkpoint = with_reserved_tokens_banned(self.checkpoint, model.vocabulary.tokenizer())
        return replace(model, backend=replace(self, checkpoint=checkpoint))

    def recipe_settings(self) -> dict[str, Any]:
        """Return the checkpoint's sizes as keys of `model`."""
        return {"network": PRETRAINED, **asdict(self.sizes), "d_v": self.sizes.d_k}

    def accept_finetuning(
        self, model: ModelDescription, request: FinetuningRequest, where: str
    ) -> dict[str, Any]:
        """Return the keys of `model` in a request that count. Raises InputError to refuse it."""
        if request.lora:
            need("peft")
        if request.lora and request.lora.base:
            need("bitsandbytes", "int4")
        if request.swaps_sides:
            raise InputError(
                f"train.both_directions_steps cannot go with {where}, which is told its "
                "direction. Use data.directions."
            )
        if request.pretrains:
            raise InputError(
                f"pretrain cannot start from {where}. Fine-tune it with the task "
                f"{model.task.pretraining} first, and name that run as finetune.model."
            )
        longest = self.checkpoint.longest
        if request.settings.get("max_length", 0) > longest:
            raise InputError(f"model.max_length can be at most {longest} for {where}.")
        # A checkpoint's stacks stay, even if the task reads only one.
        absent = request.task.absent_layers
        return {key: value for key, value in request.settings.items() if key not in absent}

    def parameter_names(self, weights: Weights) -> list[str]:
        """Return the library's names for the weights. Those in the files may be older."""
        return list(self.new_network(vocab_size=0).state_dict())

    def example_parts(self, parameter_names: list[str]) -> str:
        """Return the first few modules and layers of the model, for a message."""
        parts = (re.sub(r"(\.\d+)\..*|\.\w+$", r"\1", name) for name in parameter_names)
        return ", ".join(list(dict.fromkeys(parts))[:4])

    def for_training(
        self, model: ModelDescription, settings: dict[str, Any], alphabet: Alphabet
    ) -> tuple[ModelDescription, list[str]]:
        """Return the child to train, and the characters that its vocabulary has gained."""
        sizes = replace(self.sizes, dropout=settings["dropout"], max_length=settings["max_length"])
        new_dropout = None if sizes.dropout == self.sizes.dropout else sizes.dropout
        checkpoint, vocabulary, added = child_checkpoint(
            self.checkpoint,
            model.vocabulary,
            alphabet,
            new_dropout,
            sizes.max_length,
            languages_of(model.task, model.source, model.target),
            model.directions,
        )
        backend = replace(self, checkpoint=checkpoint, sizes=sizes)
        return replace(model, backend=backend, vocabulary=vocabulary), added

    def finetuning_defaults(self, has_lora: bool) -> dict[str, Any]:
        """Return the architecture's learning rate, no label smoothing, and a short validation."""
        rate = learning_rate(self.checkpoint.model_type, has_lora)
        return {"learning_rate": rate, "label_smoothing": 0.0, "valid_sentences": 200}

    def merge_adapters(
        self,
        model: ModelDescription,
        parent: ModelDescription,
        weights: Weights,
        settings: LoraSettings,
        checkpoints: Sequence[Mapping[str, "Tensor"]],
    ) -> list[Mapping[str, "Tensor"]]:
        """Return the model's whole weights at each checkpoint of LoRA, merged as they are read."""
        from .adapters import merged_weights
        from .network import PretrainedNetwork

        vocab_size = model.vocabulary.tokenizer().vocab_size
        network = PretrainedNetwork(self.checkpoint, self.sizes, vocab_size, len(model.task.labels))
        network.inherit(weights, same_labels=parent.task.labels == model.task.labels)
        return merged_weights(network.module, checkpoints, settings, self.checkpoint.new_tokens)

    def check_export(self, model: ModelDescription, format: str) -> None:
        """Raise InputError if CTranslate2 is asked for, and cannot run this model."""
        if format == "huggingface":
            return
        model.task.require_exportable()
        if model.directions:  # CTranslate2 is given only one prompt template.
            raise cannot_express_directions(format, "huggingface")
        exporting.require_converter(self.checkpoint)

    def check_precision(self, model: ModelDescription, weights: Weights, precision: str) -> None:
        """Raise InputError if the precision is fp16, and the model's values go past its range."""
        if precision == "fp16" and self.precision != "fp16":
            tokenizer = model.vocabulary.tokenizer()
            network = self.load_network(weights, tokenizer.vocab_size, len(model.task.labels))
            network.place("cpu")
            exporting.require_fp16_range(network, self.checkpoint, tokenizer)

    def write_export(
        self, model: ModelDescription, weights: Weights, format: str, precision: str, path: Path
    ) -> None:
        """Write the model for CTranslate2, or as a folder for `transformers` and attnflow alike."""
        folder = ModelFolder.of(model, weights)
        if format == "ctranslate2":
            exporting.to_ctranslate2(folder, self.checkpoint, precision, path)
            return
        checkpoint = exporting.config_for_huggingface(model, self.checkpoint, precision)
        exported = replace(self, checkpoint=checkpoint)
        if main_dtype(weights) != FLOAT_DTYPES[precision]:
            folder = replace(
                folder, weights=write_weights(path, exported.as_stored(weights.items()))
            )
        replace(folder, backend=exported).save(path)
