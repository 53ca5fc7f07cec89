"""What a task is, and how its text becomes examples."""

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
    """The way from a task's text to its training examples. This class makes plain pairs.

    A text is tokenized once, into rows. Rows become examples anew in every batch, which is where
    noise comes in. The loop sees only examples: something given, and something to predict.
    """

    packs_rows = False  # whether they are laid end to end, and cut into windows of `max_length`
    version = 1  # part of training's cache key: raise it when the same rows give other examples

    def __init__(self, task: "Task", tokenizer: Tokenizer, max_length: int) -> None:
        self.task = task
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.window = max_length if self.packs_rows else None

    def rows(self, source: str, target: str) -> list[Row]:
        """Tokenize a text and its target into the rows that are stored, cut to `max_length`."""
        (source_tokens,) = self.tokenizer.encode([source], self.max_length)
        (target_tokens,) = self.tokenizer.encode([target], self.max_length, target=True)
        return [(source_tokens, target_tokens)]

    def example(self, row: Row, new_rng: NewRng) -> Example:
        """Turn a stored row into an example. Any noise is drawn from `new_rng()`."""
        return row

    def batches(self, batches: Iterable[AnyBatch], seed: int) -> Iterator[AnyBatch]:
        """Yield each batch with examples in place of its rows.

        A row's noise follows from the seed and its place, on any worker and after any resume.
        """
        for batch in batches:
            batch_seed = [seed, *batch.next_position]
            examples = [
                self.example(row, partial(default_rng, [*batch_seed, place + 1]))
                for row, place in zip(batch.examples, batch.places, strict=True)
            ]
            yield replace(batch, examples=examples)

    def held_out(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[Row], Tokens]:
        """Return a held-out set's examples, and for each prediction the index of its item.

        A text's noise follows from that text alone, so that every run is scored on the same.
        """
        examples = []
        item_indices = []
        for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
            new_rng = cache(partial(default_rng, zlib.crc32(source.encode())))
            for row in self.rows(source, target):
                example = self.example(row, new_rng)
                examples.append(example)
                item_indices += [index] * len(example[1])
        return examples, np.array(item_indices, dtype=np.int64)

    def question(self, source: str, target: str) -> tuple[str, str]:
        """Return something to ask the model about this text, and the right answer."""
        return source, target

    @staticmethod
    def items(sources: Sequence[str]) -> list[str]:
        """Return the units of a held-out set that a score's interval resamples: here, its texts."""
        return list(sources)

    @staticmethod
    def noise_for(asked: NoiseSettings) -> NoiseSettings | None:
        """Return as much of a recipe's noise as this task uses, or None if it uses none.

        The rate is written out, so that a default and the same rate when given share a cache key.
        """
        return None


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a model learns and does: its data, examples, loss, metrics and predictor.

    The methods are those of a task from text to text. Other tasks override what differs.
    """

    name: str
    noun: str  # for its model, such as "a classifier"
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
    translates: bool = False  # so it has languages, and the recipe's keys for translation apply
    has_targets: bool = True  # or else each text is its own answer
    has_labels: bool = False  # so its network has a classifier's head
    has_references: bool = False  # so a text may have several right answers
    fewest_labels: int = 0  # for sizing its network before the text's labels are known

    labels: tuple[str, ...] = ()  # one classifier's, in the order of its outputs
    noise: NoiseSettings | None = None  # one model's, if it learns by restoring text

    @property
    def family(self) -> str:
        """The kind of network: "encoder-decoder", "encoder-only" or "decoder-only"."""
        return "-".join([*self.stacks, "only"][:2])

    @property
    def layer_keys(self) -> list[str]:
        """The keys of `model` that count the layers of the stacks that it needs."""
        return [f"{stack}_layers" for stack in self.stacks]

    @property
    def absent_layers(self) -> dict[str, int]:
        """The settings of `model` that give no layers to the stack that it lacks, if any."""
        absent = [stack for stack in ("encoder", "decoder") if stack not in self.stacks]
        return {f"{stack}_layers": 0 for stack in absent}

    @property
    def default_decode(self) -> DecodeSettings:
        """The decoding settings of a recipe that gives none."""
        return DecodeSettings(**self.defaults.get("decode", {}))

    def configured(self, noise: NoiseSettings, labels: Iterable[str] = ()) -> Self:
        """Return the task of one model: with a recipe's noise, if it uses any, and these labels."""
        return replace(self, noise=self.examples.noise_for(noise), labels=tuple(labels))

    def with_labels(self, collect_labels: Callable[[], Iterable[str]]) -> Self:
        """Return the task with the training text's labels, which only a classifier collects."""
        return self

    def continuing(self, parent: "Task") -> "Task":
        """Return the task for a model that had the task `parent`. A classifier keeps its labels."""
        return self

    def examples_for(self, tokenizer: Tokenizer, max_length: int) -> Examples:
        """Return what makes this task's examples for a model's vocabulary and length."""
        return self.examples(self, tokenizer, max_length)

    def inputs(self, network: "Network", examples: Sequence[Example]) -> "Inputs":
        """Batch this task's examples, and return them as the network's input, on its device."""
        return network.pack(self.collate(examples))

    def example_lengths(self, source: float, target: float) -> tuple[float, float]:
        """Estimate how many tokens are given and predicted, for a source and a target this long."""
        return source, target if self.has_targets else source

    def tokenized_sides(self, corpus_sides: Sequence[str]) -> Sequence[str]:
        """Return what a report calls the sides of a corpus that become tokens."""
        return corpus_sides

    def count_truncated(self, full_sources: int) -> int:
        """Return how many texts were cut, of so many whose row has `max_length` tokens."""
        return full_sources if self.has_targets else 0  # A document is divided, and not cut.

    def require(self, command: str, model: str | None = None) -> None:
        """Raise InputError unless this command is the one that uses this task's models."""
        if command != self.command:
            raise InputError(
                f"{model or 'This model'} is {self.noun}, and cannot {command}. "
                f"Use: attnflow {self.command} {model or 'MODEL'}"
            )

    def require_exportable(self) -> None:
        """Raise InputError unless this task's models can be converted for another library."""
        raise InputError(
            f"Only a translation model can be exported, and this is {self.noun}. "
            f"Use `attnflow {self.command}`, or serve its registered version."
        )

    def described(self) -> dict[str, Any]:
        """Return the entry that names this task in a cache key or in a model's config."""
        noise = self.noise and asdict(self.noise)
        return {"task": {"name": self.name, "labels": list(self.labels), "noise": noise}}
