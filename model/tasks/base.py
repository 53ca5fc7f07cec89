"""What a task is, and how its text becomes examples."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.random import Generator, default_rng

from ... import InputError
from ...data.text.sides import Languages, Roles
from ..predictor import Predictor
from ..settings import DecodeSettings, NoiseSettings, TrainSettings
from ..tokens import Collate, Example, TokenBatch, Tokens
from ..vocabulary.tokenizer import Tokenizer
from .sizing import SizingAdvice

if TYPE_CHECKING:
    from torch import Tensor

    from ..network.base import Inputs, Network

Row = tuple[Tokens, ...]
NewRng = Callable[[], Generator]  # makes a row's own generator, which only a task with noise needs
RowMaker = Callable[[str, str], list[Row]]  # of a text and its target
Sample = tuple[str, str]  # a text, and the model's answer to it
AnyBatch = TypeVar("AnyBatch", bound=Any)
UNSMOOTHED = {"train": {"label_smoothing": 0.0}}
LARGEST_EXPONENT = 700  # A float holds no power of e much beyond this.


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

    Other code takes from a task the value that it needs, and never asks which task it has.
    """

    name: str
    noun: str  # for its model, such as "a classifier"
    command: str  # that uses its model
    stacks: tuple[str, ...] = ("encoder", "decoder")
    roles: Roles | None = None  # what its data's sides are called, unless they are languages
    text_columns: tuple[str, ...] = ("source",)  # of a corpus, which its vocabulary must spell
    answer_column: str = "target"  # of a corpus, which holds what it learns to predict
    examples: type[Examples] = Examples
    collate: Collate = TokenBatch.of_pairs
    loss: Callable[["Network", "Inputs", TrainSettings], "Tensor"] = likelihood_loss  # summed
    predictor: Callable[..., Predictor]  # of the task, a network, a tokenizer and decoding settings
    metrics: tuple[str, ...] = ()  # of its answers; validation takes the first
    likelihood_metrics: tuple[str, ...] = ("loss",)  # of the probabilities of the right tokens
    pretraining: str | None = None  # the task that can prepare its model on the texts alone
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by block and key
    options: tuple[str, ...] = ()  # the settings that it takes, of those that not every task does
    required_data: tuple[str, ...] = ()  # the keys of a recipe's `data` that it needs
    heads: tuple[str, ...]  # with which a public checkpoint can learn it
    zero_shot_heads: tuple[str, ...] = ()  # with which one can do it untrained, given a prompt
    special_tokens: tuple[str, ...] = ()  # that a vocabulary needs for it, such as "mask"
    added_parts: tuple[str, ...] = ()  # of its network, which a parent of another task lacks
    sizing: SizingAdvice = field(default_factory=SizingAdvice)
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

    def language_pairs(self, directions: Iterable[tuple[str, str]]) -> list[Languages]:
        """Return the directions that a model with these sides translates in. Only one task does."""
        return []

    def default_prompt(self, usual_prompt: Callable[[], str]) -> str:
        """Return the prompt for a public checkpoint that is given none: here, an empty one."""
        return ""

    def checkpoint_decode(self, stated: DecodeSettings) -> DecodeSettings:
        """Return the decoding settings for a public checkpoint that states these: here, our own."""
        return self.default_decode

    def exported_decode(self, decode: DecodeSettings) -> DecodeSettings:
        """Return as much of a model's decoding settings as its export must express: here, none."""
        return DecodeSettings()

    def scoring_beam(self, decode: DecodeSettings) -> int:
        """Return how many hypotheses are kept for each text when a set is scored."""
        return 1

    def row_maker(self, tokenizer: Tokenizer, max_length: int) -> RowMaker | None:
        """Return what tokenizes a text into rows, or None if pairs are stored whole or dropped."""
        return self.examples_for(tokenizer, max_length).rows

    def examples_for(self, tokenizer: Tokenizer, max_length: int) -> Examples:
        """Return what makes this task's examples for a model's vocabulary and length."""
        return self.examples(self, tokenizer, max_length)

    def inputs(self, network: "Network", examples: Sequence[Example]) -> "Inputs":
        """Batch this task's examples, and return them as the network's input, on its device."""
        return network.pack(self.collate(examples))

    def example_lengths(self, source: float, target: float) -> tuple[float, float]:
        """Estimate how many tokens are given and predicted, for a source and a target this long."""
        return source, target

    def count_sentences(self, texts: int, characters: float) -> float:
        """Estimate how many sentence pairs a corpus of so many texts and characters is worth."""
        return texts

    def tokenized_sides(self, corpus_sides: Sequence[str]) -> Sequence[str]:
        """Return what a report calls the sides of a corpus that become tokens."""
        return corpus_sides

    def count_truncated(self, full_sources: int) -> int:
        """Return how many texts were cut, of so many whose row has `max_length` tokens."""
        return full_sources

    def perplexities(self, losses: Iterable[float]) -> list[float]:
        """Return the perplexity of each of these validation losses, if the task has one."""
        return [math.exp(min(loss, LARGEST_EXPONENT)) for loss in losses]

    def are_comparable(self, signature: str, other_signature: str) -> bool:
        """Return whether two models' scores with these signatures can be ranked.

        They cannot where each model has hidden other tokens of the text.
        """
        return self.noise is None or signature == other_signature

    def item_references(self, references: list[list[str]], answers: list[str]) -> list[list[str]]:
        """Return the references that a report shows beside a set's items and their answers."""
        return references

    def samples(self, scored: list[Sample], validated: list[Sample]) -> list[Sample]:
        """Return the samples to show: those from scoring a set, or those from validation."""
        return scored

    def texts_to_draw(self, sources: list[str], characters: int) -> list[str]:
        """Return the texts among which a report chooses one for its picture of attention.

        They may all be too long for a picture, so their openings, of at most this many characters,
        are offered too.
        """
        return [*sources, *(" ".join(text.split()[:8])[:characters] for text in sources)]

    @property
    def fate_of_long_texts(self) -> str:
        """The words for what its model does with a text that is past its longest input."""
        return "read only up to it"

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
