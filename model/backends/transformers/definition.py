"""What a checkpoint is beside its weights and its vocabulary. This needs no `transformers`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from ...tokens import Tokens

# The library's classes AutoModelFor...
SEQ2SEQ, CAUSAL, MASKED, CLASSIFIER = "Seq2SeqLM", "CausalLM", "MaskedLM", "SequenceClassification"


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The tokens around a text: the special ones, the language codes and the prompt.

    Only the network adds them. All other code sees a text's own tokens and the end token, as with
    any model, and so cutting a long text never cuts its prompt.
    """

    before: Sequence[int] = ()
    after: Sequence[int] = ()
    start: Sequence[int] = ()  # what the decoder of an encoder-decoder reads first

    def around(self, text: Tokens) -> Tokens:
        return np.array([*self.before, *text[:-1], *self.after])


@dataclass(frozen=True, kw_only=True)
class Definition:
    """It travels as a model's `code`."""

    config: dict[str, Any]
    generation: dict[str, Any]
    origin: str = ""  # the hub's name and commit
    head: str = ""
    prompt: str = ""  # none where a model only continues a text, or fills its gaps
    frame: Frame = Frame()
    frames: dict[str, Frame] = field(default_factory=dict)  # by direction, as "en de", if several
    longest: int = 0  # the most that model.max_length can be; 0 until it is fitted to a task
    tuned: bool = False  # by attnflow, and so made for one task
    new_tokens: list[int] = field(default_factory=list)  # which its parent lacks,
    parent_rows: int = 0  # and the size of the parent's embedding

    @classmethod
    def of(cls, code: bytes) -> Self:
        values = json.loads(code)
        frames = {name: Frame(**each) for name, each in values.get("frames", {}).items()}
        return cls(**values | {"frame": Frame(**values["frame"]), "frames": frames})

    @property
    def grows_untied_output(self) -> bool:
        """Whether it adds tokens to a T5 of the later kind, whose output layer is its own."""
        is_t5 = "t5" in self.config["model_type"]
        return is_t5 and not self.config.get("scale_decoder_outputs") and bool(self.new_tokens)

    def framed(self, texts: Sequence[Tokens]) -> tuple[list[Tokens], list[Sequence[int]]]:
        """Each text in its frame, and what its decoder reads first.

        A text that opens with -n is of the nth direction, in the order of their names.
        """
        every = [self.frames[name] for name in sorted(self.frames)]
        frames = [every[-1 - text[0]] if text[0] < 0 else self.frame for text in texts]
        whole = [frame.around(text[text >= 0]) for frame, text in zip(frames, texts, strict=True)]
        return whole, [frame.start for frame in frames]

    def code(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

    def files(self, labels: Sequence[str]) -> dict[str, bytes]:
        """Those that `transformers` reads, beside the weights and the tokenizer's."""
        config, generation = dict(self.config), dict(self.generation)
        if labels:
            config["id2label"] = dict(enumerate(labels))
            config["label2id"] = {label: number for number, label in enumerate(labels)}
        starts = "decoder_start_token_id", "forced_bos_token_id"
        generation |= dict(zip(starts, self.frame.start, strict=False))
        files = {"config.json": config, "generation_config.json": generation}
        return {name: json.dumps(each, indent=2).encode() for name, each in files.items() if each}
