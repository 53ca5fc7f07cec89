"""The tasks. One says how text becomes examples, which stacks the model has, and how it is scored.

This module and `examples` import no PyTorch.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self

from ... import InputError
from ..settings import DecodeSettings, NoiseSettings

Name = Literal["translate", "language_model", "masked_lm", "classify", "denoise", "summarize"]
Defaults = Mapping[str, Mapping[str, Any]]  # by the recipe's block and key


class Traits(NamedTuple):
    noun: str
    command: str  # that uses its model
    family: Literal["encoder-decoder", "decoder-only", "encoder-only"]
    reads: Literal["pairs", "documents", "labels", "summaries"]
    metrics: tuple[str, ...] = ()  # of its answers; validation takes the first
    pretraining: Name | None = None
    defaults: Defaults = MappingProxyType({})  # where they are not translation's


_PLAIN: Defaults = {"train": {"label_smoothing": 0.0}}
_DRAWN: Defaults = {**_PLAIN, "decode": {"temperature": 0.8, "max_tokens": 200}}
_ROUGE, _LABELS = ("rouge1", "rouge2", "rougeL"), ("accuracy", "macro_f1")
TRAITS: dict[str, Traits] = {
    "translate": Traits("a translation model", "translate", "encoder-decoder", "pairs", ("bleu",)),
    "language_model": Traits(
        "a language model", "generate", "decoder-only", "documents", defaults=_DRAWN
    ),
    "masked_lm": Traits("a masked model", "fill", "encoder-only", "documents", defaults=_PLAIN),
    "classify": Traits(
        "a classifier", "classify", "encoder-only", "labels", _LABELS, "masked_lm", _PLAIN
    ),
    "denoise": Traits("a denoiser", "fill", "encoder-decoder", "documents", defaults=_PLAIN),
    "summarize": Traits(
        "a summarizer", "summarize", "encoder-decoder", "summaries", _ROUGE, "denoise"
    ),
}
ABSENT_STACK = {"decoder-only": "encoder_layers", "encoder-only": "decoder_layers"}


@dataclass(frozen=True)
class Task:
    name: Name = "translate"
    labels: tuple[str, ...] = ()  # a classifier's, in the order of its outputs
    noise: NoiseSettings | None = None  # if it learns by mending text

    @property
    def traits(self) -> Traits:
        return TRAITS[self.name]

    @property
    def default_decode(self) -> DecodeSettings:
        return DecodeSettings(**self.traits.defaults.get("decode", {}))

    def require(self, command: str, model: str | None = None) -> None:
        """Refuse a model that the command has no use for."""
        if command != (right := self.traits.command):
            raise InputError(
                f"{model or 'This model'} is {self.traits.noun}, and cannot {command}. "
                f"Use: attnflow {right} {model or 'MODEL'}"
            )

    def described(self) -> dict[str, Any]:
        """For a key or a model's config. Translation's is empty: that is the default."""
        noise = self.noise and asdict(self.noise)
        task = {"name": self.name, "labels": list(self.labels), "noise": noise}
        return {} if self == TRANSLATE else {"task": task}

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        if (task := config.get("task")) is None:
            return cls()
        if task["name"] not in TRAITS:
            raise ValueError(f"the task {task['name']} is unknown")
        noise = task["noise"] and NoiseSettings(**task["noise"])
        return cls(task["name"], tuple(task["labels"]), noise)


TRANSLATE = Task()
