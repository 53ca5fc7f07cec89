"""What a recipe says about the model, its training, averaging and decoding.

The defaults are the paper's base model. This module imports no PyTorch, so that a recipe can be
checked at once.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, Self

from .. import InputError

ATTENTIONS = ("full", "window", "strided", "linformer", "performer")
USERS_CLASS = re.compile(r".+\.py:\w+")
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout", "word_dropout")
# The keys of `train` that vary a translation's pairs.
AUGMENTATIONS = (
    "augment_case",
    "augment_typos",
    "augment_copies",
    "subword_sampling",
    "both_directions_steps",
)
PRETRAINED = "transformers"  # A run's recipe shows this `network` if its parent is a checkpoint.
TEXT = "{text}"  # This marks the text's place in a prompt.


def _require(settings: object, names: str, least: float, below: float = math.inf) -> None:
    """Raise InputError unless each named setting is None or in range. Spaces separate names."""
    for name in names.split():
        value = getattr(settings, name)
        if value is not None and not least <= value < below:
            upper = f" and below {below}" if below < math.inf else ""
            raise InputError(f"{name} must be at least {least}{upper}, not {value}")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The architecture of a model on our own layers: the `model` section of a recipe."""

    d_model: int = 512
    """Width of the embeddings and of every layer's output."""
    heads: int = 8
    """Attention heads."""
    d_k: int | None = None
    """Width of a head's queries and keys. Left out: `d_model / heads`."""
    d_v: int | None = None
    """Width of a head's values. Left out: `d_model / heads`."""
    d_ff: int = 2048
    """Inner width of the feed-forward networks."""
    encoder_layers: int = 6
    """Layers of the encoder. A language model has none."""
    decoder_layers: int = 6
    """Layers of the decoder. A classifier or a masked model has none."""
    dropout: float = 0.1
    """Dropout on each sub-layer's output, and on embeddings plus positions."""
    attention_dropout: float = 0.0
    """Dropout on the weights of full attention."""
    activation_dropout: float = 0.0
    """Dropout inside the feed-forward networks, after the activation."""
    word_dropout: float = 0.0
    """The share of input tokens that training blanks out whole, leaving only their position."""
    positions: Literal["sinusoidal", "learned", "sinusoidal_halves", "rotary"] = "sinusoidal"
    """How positions are encoded. `sinusoidal_halves` puts all sines first, as Marian does, and
    `rotary` turns the queries and keys of self-attention, as Llama does."""
    norm: Literal["post", "pre"] = "post"
    """Normalise after each residual sum, or before each sub-layer and after each stack."""
    norm_type: Literal["layer", "rms"] = "layer"
    """LayerNorm, or RMSNorm, which has no mean and no bias."""
    activation: Literal["relu", "gelu", "gelu_tanh", "swish", "swiglu"] = "relu"
    """The feed-forward networks' activation. `gelu_tanh` is GPT-2's approximation. `swiglu` adds
    a third matrix, so two thirds of `d_ff` keep the size."""
    max_length: int = 256
    """Most tokens read at once. Translation drops longer pairs, and splits longer input."""
    output_bias: bool = False
    """Give the output layer a bias, as Marian does."""
    start_vector: bool = False
    """Start the decoder from a vector of its own, as Marian does, and not from the end token."""
    scale_embeddings: bool = True
    """Multiply the embeddings by the root of `d_model`. GPT-2 and BERT do not."""
    embedding_norm: bool = False
    """Normalise embeddings plus positions, as BERT does."""
    output_transform: bool = False
    """Put a projection, the activation and a norm before the output layer, as BERT does."""
    norm_epsilon: float = 1e-5
    """What every norm adds to the variance."""
    attention: str = "full"
    """Self-attention: `full`, `window`, `strided`, `linformer`, `performer` or `file.py:Class`."""
    attention_options: dict[str, Any] | None = None
    """Keyword arguments for it, such as `{size: 64}` for `window`."""
    network: str | None = None
    """Your own network, as `file.py:Class`. Left out: the Transformer that the keys above shape."""
    network_options: dict[str, Any] | None = None
    """Keyword arguments for it."""

    def __post_init__(self) -> None:
        _require(self, "d_model heads d_k d_v d_ff", 1)
        _require(self, "encoder_layers", 0 if self.decoder_layers else 1)
        _require(self, "decoder_layers norm_epsilon", 0)
        _require(self, " ".join(DROPOUTS), 0, 1)
        _require(self, "max_length", 8)
        if self.d_model % self.heads and not (self.d_k and self.d_v):
            raise ValueError(
                f"heads ({self.heads}) must divide d_model ({self.d_model}), "
                "unless d_k and d_v are both given"
            )
        if self.positions == "rotary" and self.head_widths[0] % 2:
            raise ValueError(f"positions=rotary needs an even d_k, not {self.head_widths[0]}")
        if not (self.attention in ATTENTIONS or USERS_CLASS.fullmatch(self.attention)):
            choices = f"{', '.join(ATTENTIONS)} or file.py:Class"
            raise ValueError(f"attention must be {choices}, not {self.attention!r}")
        if self.network not in (None, PRETRAINED) and not USERS_CLASS.fullmatch(str(self.network)):
            raise ValueError(f"network must be file.py:Class, not {self.network!r}")
        lacks_decoder = bool(self.code_file) and not self.decoder_layers
        if self.network and (self.attention != "full" or lacks_decoder):
            raise ValueError("network is for a task with a decoder, and takes no model.attention")
        for name in ("attention", "network"):
            key = f"{name}_options"
            # Empty options become the default, so that they leave cache keys alone.
            object.__setattr__(self, key, getattr(self, key) or None)
            if getattr(self, key) and getattr(self, name) == getattr(ModelSettings, name):
                raise ValueError(f"{key} has no use unless model.{name} is set")

    @property
    def head_widths(self) -> tuple[int, int]:
        """The width of a head's keys and that of its values, whether they were given or not."""
        return self.d_k or self.d_model // self.heads, self.d_v or self.d_model // self.heads

    @property
    def code_file(self) -> str:
        """The path of the user's Python file that these settings name, or an empty string."""
        return (self.network or self.attention).rpartition(":")[0]

    def portable(self) -> Self:
        """Return the settings with the user's file by name alone, as keys and folders hold it."""
        network = PurePath(self.network).name if self.network else None
        return replace(self, attention=PurePath(self.attention).name, network=network)


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """How a model is trained: the `train` section of a recipe."""

    steps: int = 100_000
    """Updates to make. Raise it and run again to carry on."""
    epochs: float | None = None
    """Passes over the training text, in place of `steps`."""
    batch_tokens: int = 25_000
    """Most tokens a side in one update, over all workers."""
    seed: int = 1
    """Decides the first weights, the batches and the dropout."""
    optimizer: Literal["adam", "muon"] = "adam"
    """`muon` updates the layers' matrices with Muon, and all else with Adam."""
    learning_rate: float | None = None
    """The peak rate. Left out: the paper's, `(d_model * warmup_steps) ** -0.5`."""
    embedding_rate_scale: float = 1.0
    """The embeddings learn at this many times the rate of the other weights."""
    warmup_steps: int = 4000
    """Steps over which the rate climbs to its peak."""
    schedule: Literal["inverse_sqrt", "linear", "cosine"] = "inverse_sqrt"
    """How the rate falls. `linear` and `cosine` end at a twentieth of the peak and stay there."""
    decay_steps: int | None = None
    """The step at which `linear` and `cosine` end. Left out: `steps`."""
    weight_decay: float = 0.0
    """Decoupled weight decay of the matrices."""
    label_smoothing: float = 0.1
    """Probability spread evenly over all answers. Left out: 0, but to translate or summarize."""
    r_drop: float = 0.0
    """R-Drop: each batch runs twice, and the mean of the two KL divergences between the results is
    added to the loss with this weight. A step takes about twice as long."""
    sampled_softmax: int = 0
    """Train each micro-batch against its own target tokens and about this many others, drawn at
    random, in place of the whole vocabulary. 0 is the full softmax."""
    subword_sampling: float = 0.0
    """The chance that a piece is split into the two that it was merged from, as in BPE-dropout."""
    both_directions_steps: int = 0
    """For this many steps at the start, half the pairs have their sides swapped."""
    augment_case: float = 0.0
    """The share of pairs that are put in capitals, on both sides."""
    augment_typos: float = 0.0
    """The share of pairs whose source is mistyped."""
    augment_copies: float = 0.0
    """The share of pairs that get an address, a number or an emoji to copy, on both sides."""
    clip_norm: float | None = None
    """Largest gradient norm. Left out: no clipping."""
    ema_decay: float | None = None
    """Keep an exponential average of the weights with this decay, for `average.ema`."""
    checkpoint_every: int = 1500
    """Steps between checkpoints. Each one is validated."""
    keep_last: int = 10
    """How many of the last checkpoints to keep for `average.last`."""
    keep_best: int = 5
    """How many of the best checkpoints to keep for `average.best`."""
    valid_sentences: int = 1000
    """How many validation texts are answered, greedily, for the task's score during training."""
    valid_metric: str = "loss"
    """What ranks checkpoints: `loss` or any metric. With `average.best`: `registry.metric`."""
    patience: int | None = None
    """Stop after this many validations without a new best. Left out: never stop early."""
    log_every: int = 100
    """Steps between points on the training curves."""

    def __post_init__(self) -> None:
        _require(self, "steps batch_tokens warmup_steps decay_steps checkpoint_every", 1)
        _require(self, "keep_last valid_sentences patience log_every", 1)
        _require(self, "keep_best weight_decay r_drop sampled_softmax both_directions_steps", 0)
        _require(self, "seed", 0, 2**63)
        _require(self, "epochs learning_rate embedding_rate_scale clip_norm", 1e-12)
        _require(self, "label_smoothing ema_decay subword_sampling", 0, 1)
        _require(self, "augment_case augment_typos augment_copies", 0)
        if self.augment_case + self.augment_typos + self.augment_copies > 1:
            raise ValueError("augment_case, augment_typos and augment_copies add up to over 1")

    def in_steps(self, epoch_steps: Callable[[int], int]) -> Self:
        """Return the settings with steps in place of epochs.

        `epoch_steps` gives the steps of one epoch, for a size of batch.
        """
        if not self.epochs:
            return self
        steps = max(1, round(self.epochs * epoch_steps(self.batch_tokens)))
        return replace(self, steps=steps, epochs=None)


@dataclass(frozen=True, kw_only=True)
class LoraSettings:
    """LoRA's adapters, and how the weights under them are held: `finetune.lora` in a recipe."""

    rank: int = 16
    """The inner size of each adapter."""
    alpha: float | None = None
    """An adapter is scaled by this over the rank. Left out: twice the rank."""
    base: Literal["int4"] | None = None
    """`int4` holds the adapted matrices in 4 bits. Left out: in the checkpoint's own dtype."""

    def __post_init__(self) -> None:
        _require(self, "rank", 1, 4096)
        _require(self, "alpha", 1e-12)

    def described(self) -> dict[str, object]:
        """Return the settings for a cache key, which names `base` only if that is set."""
        values: dict[str, object] = {"rank": self.rank, "alpha": self.alpha}
        if self.base:
            values["base"] = self.base
        return values


@dataclass(frozen=True, kw_only=True)
class NoiseSettings:
    """How text is hidden from a masked model or a denoiser: the `noise` section of a recipe."""

    rate: float | None = None
    """The share of tokens that are hidden. Left out: 0.3 for `infilling`, and otherwise 0.15."""
    kind: Literal["infilling", "spans"] = "infilling"
    """What a denoiser writes: the whole text as BART does, or the hidden spans as T5 does."""
    span: float = 3.0
    """The mean length of the spans that are hidden from a denoiser."""

    def __post_init__(self) -> None:
        _require(self, "rate", 0.001, 1)
        _require(self, "span", 1)

    @property
    def share(self) -> float:
        """The share of tokens that are hidden, whether `rate` was given or not."""
        return self.rate or {"infilling": 0.3, "spans": 0.15}[self.kind]


@dataclass(frozen=True, kw_only=True)
class PretrainSettings:
    """How a model first learns from the texts alone: the `pretrain` section of a recipe."""

    steps: int = 0
    """Updates on the texts alone, before a classifier or a summarizer sees their answers."""
    batch_tokens: int = 4096
    """Most tokens in one of them. Seed, optimiser, weight decay and clipping are `train`'s."""
    learning_rate: float = 0.002
    """The peak rate. It climbs for a twentieth of the steps, and then falls in a line."""
    dropout: float = 0.1
    """In place of `model.dropout`."""

    def __post_init__(self) -> None:
        _require(self, "steps", 0)
        _require(self, "batch_tokens", 1)
        _require(self, "learning_rate", 1e-12)
        _require(self, "dropout", 0, 1)


@dataclass(frozen=True, kw_only=True)
class AverageSettings:
    """Which checkpoints make up the finished model: the `average` section of a recipe."""

    last: int | None = None
    """Average this many of the last checkpoints. With nothing set: 5."""
    best: int | None = None
    """Average this many of the best checkpoints."""
    ema: bool = False
    """Take the exponential average that `train.ema_decay` keeps."""

    def __post_init__(self) -> None:
        _require(self, "last best", 1)
        chosen = sum(map(bool, (self.last, self.best, self.ema)))
        if chosen > 1:
            raise ValueError("give only one of last, best and ema")
        if not chosen:
            object.__setattr__(self, "last", 5)


@dataclass(frozen=True, kw_only=True)
class DecodeSettings:
    """How a model searches for its answers: the `decode` section of a recipe."""

    beam: int = 4
    """Hypotheses kept for each sentence. 1 is greedy search."""
    length_penalty: float = 0.6
    """The exponent of the length penalty."""
    penalty_form: Literal["gnmt", "fairseq"] = "gnmt"
    """Divide scores by a power of `(5 + length) / 6`, as the paper does, or of `length`."""
    max_extra_tokens: int = 50
    """How many tokens longer than its input an output that loops may grow. Any other goes on."""
    stop_early: bool = False
    """End a search once `beam` hypotheses have finished, as fairseq and CTranslate2 do."""
    precision: Literal["fp32", "int8"] = "fp32"
    """`int8` makes the matrix products faster, for an encoder-decoder on our own layers on a CPU.
    Any other search computes as it would without it."""
    temperature: float = 0.0
    """Above 0, draw at random instead of searching. 1 is the model's own odds. A language
    model's default is 0.8."""
    top_k: int = 0
    """Draw only among this many of the likeliest tokens. 0 is all."""
    top_p: float = 1.0
    """Draw only among the fewest tokens that together have this much probability."""
    max_tokens: int = 0
    """Most tokens in a translation, a summary or a continuation. 0 is `model.max_length`. A
    language model's default is 200."""
    seed: int = 1
    """Decides the draws. The same text and seed give the same result."""
    split_sentences: bool = True
    """Translate a paragraph sentence by sentence."""
    keep_placeholders: bool = True
    """See that tags, format fields and addresses come through unchanged."""
    mend_text: bool = True
    """Mend untidy text before the search, see that numbers and emoji stay, and report loops."""
    glossary: str | dict[str, str | dict[str, str]] | None = None
    """A table or a TBX file of terms and their translations, or the terms as a mapping."""

    def __post_init__(self) -> None:
        _require(self, "beam", 1, 4096)
        _require(self, "length_penalty", 0, 10)
        _require(self, "max_extra_tokens", 1)
        _require(self, "temperature top_k max_tokens seed", 0)
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")

    def penalty(self, length: int) -> float:
        """Return the length penalty, by which the log-probability of so many tokens is divided."""
        base = (5 + length) / 6 if self.penalty_form == "gnmt" else length
        return math.pow(base, self.length_penalty)

    def unaided(self) -> Self:
        """Return the settings with no splitting, placeholders, mending of text or glossary."""
        return replace(
            self, split_sentences=False, keep_placeholders=False, mend_text=False, glossary=None
        )


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    """Which further scores are reported: the `evaluate` section of a recipe."""

    paper_bleu: bool = False
    """Also report BLEU as the paper took it, on Moses tokens with German compounds split."""
    tokenized_bleu: bool = False
    """Also report BLEU as work on Multi30k takes it: lowercased, on Moses tokens."""
    comet: str | None = None
    """Also report COMET, with the model of this name, such as `Unbabel/wmt22-comet-da`."""
    metrics: dict[str, str] = field(default_factory=dict)
    """Your own metrics by name, such as `{terms: metrics.py:term_accuracy}`. Higher is better."""
    last_checkpoint: bool = True
    """Score the last checkpoint too, on the validation set, to show what averaging gained."""

    def __post_init__(self) -> None:
        for name, function in self.metrics.items():
            if not USERS_CLASS.fullmatch(function):
                raise ValueError(f"metrics.{name} must be like file.py:function, not {function!r}")
