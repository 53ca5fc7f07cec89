"""What a task is. No code outside this package asks which task it has: it asks the task."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
from numpy.random import Generator, default_rng

from ... import InputError
from ..predictor import Predictor
from ..settings import DecodeSettings, NoiseSettings, TrainSettings
from ..tokens import Collate, Example, TokenBatch, Tokens
from ..vocabulary.tokenizer import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

    from ..network.base import Inputs, Network

Row = tuple[Tokens, ...]
NewRng = Callable[[], Generator]  # makes a row's own generator, which only a task with noise needs
AnyBatch = TypeVar("AnyBatch", bound=Any)
UNSMOOTHED = {"train": {"label_smoothing": 0.0}}


def likelihood_loss(network: "Network", inputs: "Inputs", settings: TrainSettings) -> "Tensor":
    """Return the summed label-smoothed cross-entropy, with R-Drop if the settings ask for it."""
    from . import losses  # This imports PyTorch, which checking a recipe must not.

    if settings.r_drop:
        return losses.r_drop(network, inputs, settings.label_smoothing, settings.r_drop)
    return losses.cross_entropy(network, inputs, settings.label_smoothing)


class Examples:
    """How a task's text becomes examples. Here they are pairs, and what does not fit is cut off.

    A text is tokenized once, into rows. Rows become examples anew in every batch, which is where
    noise comes in. The loop sees only examples: something given, and something to predict.
    """

    packs_rows = False  # whether they are laid end to end, and cut into windows of `max_length`
    version = 1  # part of training's cache key: raise it when the same rows give other examples

    def __init__(self, task: "Task", tokenizer: Tokenizer, max_length: int) -> None:
        self.task, self.tokenizer, self.max_length = task, tokenizer, max_length
        self.window = max_length if self.packs_rows else None

    def rows(self, source: str, target: str) -> list[Row]:
        encode, limit = self.tokenizer.encode, self.max_length
        return [(*encode([source], limit), *encode([target], limit, target=True))]

    def example(self, row: Row, new_rng: NewRng) -> Example:
        return row

    def batches(self, batches: Iterable[AnyBatch], seed: int) -> Iterator[AnyBatch]:
        """A row's noise follows from the seed and its place, on any worker and after any resume."""
        for batch in batches:
            origin = [seed, *batch.next_position]
            rows = zip(batch.examples, batch.places, strict=True)
            made = [self.example(row, partial(default_rng, [*origin, n + 1])) for row, n in rows]
            yield replace(batch, examples=made)

    def held_out(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[Row], Tokens]:
        """Examples, and for each of their predictions the item that it counts for.

        A text's noise follows from that text alone, so that every run is scored on the same.
        """
        examples, owners = [], []
        for number, (source, target) in enumerate(zip(sources, targets, strict=True)):
            new_rng = cache(partial(default_rng, zlib.crc32(source.encode())))
            for row in self.rows(source, target):
                examples.append(example := self.example(row, new_rng))
                owners += [number] * len(example[1])
        return examples, np.array(owners, dtype=np.int64)

    def question(self, source: str, target: str) -> tuple[str, str]:
        """Something to ask the model about this text, and the right answer."""
        return source, target

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        """What a score's interval resamples, each on one line."""
        return list(sources)

    @staticmethod
    def noise_for(asked: NoiseSettings) -> NoiseSettings | None:
        """What counts of a recipe's, with its rate written out, so that a default is one key."""
        return None


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    noun: str  # for its model
    command: str  # that uses its model
    stacks: tuple[str, ...] = ("encoder", "decoder")
    reads: Literal["pairs", "documents", "labels", "summaries"]
    examples: type[Examples] = Examples
    collate: Collate = TokenBatch.of_pairs
    loss: Callable[["Network", "Inputs", TrainSettings], "Tensor"] = likelihood_loss  # summed
    predictor: Callable[..., Predictor]  # of the task, a network, a tokenizer and decoding settings
    metrics: tuple[str, ...] = ()  # of its answers; validation takes the first
    likelihood_metrics: tuple[str, ...] = ("loss",)  # of the probabilities of the right tokens
    pretraining: str | None = None  # the task that can prepare its model on the texts alone
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by block and key
    translates: bool = False  # so it has languages and exports, and drops what is too long
    has_targets: bool = True  # or else each text is its own answer
    has_labels: bool = False
    has_references: bool = False  # so a text may have several right answers
    open_ended: bool = False  # so no input's length bounds that of its answer

    labels: tuple[str, ...] = ()  # one classifier's, in the order of its outputs
    noise: NoiseSettings | None = None  # one model's, if it learns by mending text

    @property
    def family(self) -> str:
        return "-".join([*self.stacks, "only"][:2])

    @property
    def layer_keys(self) -> list[str]:
        return [f"{stack}_layers" for stack in self.stacks]

    @property
    def absent_layers(self) -> dict[str, int]:
        return {f"{each}_layers": 0 for each in ("encoder", "decoder") if each not in self.stacks}

    @property
    def default_decode(self) -> DecodeSettings:
        return DecodeSettings(**self.defaults.get("decode", {}))

    def configured(self, noise: NoiseSettings, labels: Iterable[str] = ()) -> Self:
        return replace(self, noise=self.examples.noise_for(noise), labels=tuple(labels))

    def examples_for(self, tokenizer: Tokenizer, max_length: int) -> Examples:
        return self.examples(self, tokenizer, max_length)

    def inputs(self, network: "Network", examples: Sequence[Example]) -> "Inputs":
        """Batch this task's examples, and return them as the network's input, on its device."""
        return network.pack(self.collate(examples))

    def require(self, command: str, model: str | None = None) -> None:
        """Refuse a model that the command has no use for."""
        if command != self.command:
            raise InputError(
                f"{model or 'This model'} is {self.noun}, and cannot {command}. "
                f"Use: attnflow {self.command} {model or 'MODEL'}"
            )

    def described(self) -> dict[str, Any]:
        """For a key or a model's config. Translation's is empty: that is the default."""
        noise = self.noise and asdict(self.noise)
        task = {"name": self.name, "labels": list(self.labels), "noise": noise}
        return {} if self.name == "translate" else {"task": task}
