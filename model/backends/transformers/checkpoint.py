"""What describes a public checkpoint beside its tokenizer. This needs no `transformers`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ...tasks.heads import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ
from ...tokens import Tokens
from ..prompt_template import PromptTemplate

__all__ = ["CAUSAL", "CLASSIFIER", "MASKED", "SEQ2SEQ", "CheckpointConfig", "CheckpointShape"]
# These fields are stored only where they are set, so that models without them keep their digests.
OPTIONAL_FIELDS = ("is_chat", "end_tokens", "lacking_languages", "new_codes")


@dataclass(frozen=True, kw_only=True)
class CheckpointShape:
    """The sizes that a checkpoint's config states, under our names for them."""

    d_model: int
    heads: int
    d_k: int
    d_ff: int
    encoder_layers: int
    decoder_layers: int
    dropout: float
    max_length: int = 256

    @property
    def head_widths(self) -> tuple[int, int]:
        """The width of a head's keys, and that of its values."""
        return self.d_k, self.d_k


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    """A checkpoint's own config and generation settings, and how it is prompted for its task."""

    config: dict[str, Any]
    generation: dict[str, Any]
    origin: str = ""  # The name on the hub, with the commit.
    head: str = ""
    prompt: str = ""  # This is empty where a model only continues a text, or fills its gaps.
    template: PromptTemplate = field(default_factory=PromptTemplate)
    # A multilingual model has a template for each direction, under a name such as "en de".
    templates: dict[str, PromptTemplate] = field(default_factory=dict)
    longest: int = 0  # The most that model.max_length can be, or 0 before fitting to a task.
    tuned: bool = False  # Whether attnflow has trained it, and so made it for one task.
    new_tokens: list[int] = field(default_factory=list)  # The tokens that its parent lacks.
    parent_rows: int = 0  # The size of its parent's embedding.
    is_chat: bool = False  # Whether a prompt goes into the tokenizer's chat template.
    # All tokens that end an answer, with the one that is learnt first. This is empty where the
    # tokenizer's end token is the only one.
    end_tokens: list[int] = field(default_factory=list)
    lacking_languages: list[str] = field(default_factory=list)  # Its child gets codes for these.
    # Each new token that is a language's code, with the tokens of the codes that it starts from.
    new_codes: list[tuple[int, list[int]]] = field(default_factory=list)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the config that `to_json` has described."""
        values = dict(stored)
        template = PromptTemplate(**values.pop("frame"))
        by_direction = values.pop("frames", {})
        templates = {name: PromptTemplate(**by_direction[name]) for name in by_direction}
        values["new_codes"] = list(map(tuple, values.get("new_codes", ())))
        return cls(**values, template=template, templates=templates)

    def to_json(self) -> dict[str, Any]:
        """Return the config as plain values, under the names that folders and cache keys use."""
        values = asdict(self)
        values["frame"] = values.pop("template")
        values["frames"] = values.pop("templates")
        for name in OPTIONAL_FIELDS:
            if not values[name]:
                del values[name]
        return dict(json.loads(json.dumps(values, sort_keys=True)))

    @property
    def model_type(self) -> str:
        """The library's name for the architecture, such as `t5`."""
        return str(self.config["model_type"])

    @property
    def grows_untied_output(self) -> bool:
        """Whether tokens are added to a T5 of the later kind, whose output layer is its own."""
        is_later_t5 = "t5" in self.model_type and not self.config.get("scale_decoder_outputs")
        return is_later_t5 and bool(self.new_tokens)

    @property
    def direction_prefixes(self) -> dict[tuple[str, str], tuple[int, ...]]:
        """The tokens with which a source asks a multilingual model for each direction."""
        prefixes = {}
        for name, template in self.templates.items():
            source, target = name.split()
            prefixes[source, target] = template.tokens
        return prefixes

    def model_inputs(self, sources: Sequence[Tokens]) -> tuple[list[Tokens], list[Sequence[int]]]:
        """Return each source within its template, and the tokens that its decoder reads first."""
        inputs = []
        starts = []
        for source in sources:
            template, text = self._split_direction(source)
            inputs.append(template.around(text))
            starts.append(template.start)
        return inputs, starts

    def _split_direction(self, source: Tokens) -> tuple[PromptTemplate, Tokens]:
        """Return the template that a source's prefix asks for, and the source without that."""
        asked = [
            template
            for template in self.templates.values()
            if tuple(source[: len(template.tokens)].tolist()) == template.tokens
        ]
        if not asked:
            return self.template, source
        template = max(asked, key=lambda template: len(template.tokens))
        return template, source[len(template.tokens) :]

    def files(self, labels: Sequence[str]) -> dict[str, bytes]:
        """Return the config files that `transformers` reads beside weights and tokenizer."""
        stored = self.to_json()  # Its keys are sorted, so the same model gives the same files.
        config = stored["config"]
        if labels:
            config["id2label"] = dict(enumerate(labels))
            config["label2id"] = {label: number for number, label in enumerate(labels)}
        start_keys = "decoder_start_token_id", "forced_bos_token_id"
        generation = stored["generation"] | dict(zip(start_keys, self.template.start, strict=False))
        if self.end_tokens:
            generation["eos_token_id"] = self.end_tokens
        documents = {"config.json": config, "generation_config.json": generation}
        return {
            name: json.dumps(document, indent=2).encode()
            for name, document in documents.items()
            if document
        }
