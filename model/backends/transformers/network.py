"""A model of `transformers` as a network. It reads padded batches."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .... import InputError
from ...devices import is_fast_in
from ...libraries import library
from ...network.base import Decoder, Inputs, Network
from ...network.dropout import Dropout
from ...network.growth import grown, new_rows
from ...network.packing import Packed
from ...settings import LoraSettings
from ...tokens import TokenBatch, Tokens
from ...weights import Weights, main_dtype, release_pages
from .adapters import add_adapters, linear_layers, quantize_adapted, token_tables, untied_state
from .checkpoint import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, CheckpointConfig, CheckpointShape
from .configs import text_setting, vocab_size, with_vocab_size
from .decoder import PretrainedDecoder
from .library import config_from, first_layer_config, meta_model, quietly
from .precision import Fp32Arithmetic
from .quantization import Int4Linear
from .trial import refusing, try_out

NEW_CODE_SPREAD = 0.1  # A new language's code gets this share of a new character's noise.


@dataclass(frozen=True)
class PaddedInputs(Inputs):
    """A batch as a model of `transformers` reads it, and the places of its predictions."""

    arguments: dict[str, Tensor]  # of the library's model
    places: Tensor  # of the predictions, counted through the padded batch


class PretrainedNetwork(Network):
    """A model of `transformers`, which has shapes and no values until it is given weights."""

    name = "A public checkpoint"

    def __init__(
        self, checkpoint: CheckpointConfig, shape: CheckpointShape, vocab_size: int, labels: int
    ) -> None:
        super().__init__(shape)
        self.checkpoint = checkpoint
        self.vocab_size = vocab_size
        self.labels = labels
        with refusing(checkpoint.model_type):
            self.module: Any = meta_model(checkpoint.head, self._config_of(checkpoint.config))
            if not hasattr(self.module.get_input_embeddings(), "weight"):  # as in Perceiver
                raise ValueError("it has no embedding of tokens")
        self.decoder_class: type[PretrainedDecoder] | None = None  # once it has been tried out
        self.fresh: list[str] = []  # the weights that its parent lacked
        self.dtype = torch.float32  # of the weights that it was given
        self.fp32_arithmetic: Fp32Arithmetic | None = None  # if it does not compute in that dtype
        self.lora: LoraSettings | None = None

    def _config_of(self, values: Mapping[str, Any]) -> Any:
        """Return the library's config for these values, with the task's number of labels."""
        config = config_from(values)
        config.num_labels = self.labels or config.num_labels
        return config

    @property
    def size(self) -> int:
        """The number of parameters. A quantized one counts as any other."""
        quantized = [layer for layer in self.modules() if isinstance(layer, Int4Linear)]
        return super().size + sum(layer.shape.numel() - layer.packed.numel() for layer in quantized)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Map the weights of a model folder in their dtype, or raise InputError if it lacks any."""
        self.dtype = _dtype_of(weights)
        if missing := self._build(weights, self.module.config):
            raise InputError(
                f"This checkpoint has no weights for {missing[0]}, and must be fine-tuned first."
            )

    def place(self, device: torch.device | str) -> None:
        """Move the model to a device, to compute in its weights' dtype unless that is slow there.

        It then computes in fp32, and its matrices take no more memory for that. So does a model
        whose config asks for fp32, as that of an earlier release does whatever its weights are.
        """
        if self.fp32_arithmetic:
            self.fp32_arithmetic.undo()
            self.fp32_arithmetic = None
        self.to(device)
        asks_for_fp32 = self.checkpoint.config.get("dtype") == "float32"
        if self.dtype != torch.float32 and (
            asks_for_fp32 or not is_fast_in(self.dtype, self.device)
        ):
            self.requires_grad_(False)
            self.fp32_arithmetic = Fp32Arithmetic(self.module)
        if self.decoder_class is None:
            self._try_out()

    def _try_out(self) -> None:
        """Choose the decoder that suits the architecture, or raise InputError if it is unusable."""
        dtype = torch.float32 if self.fp32_arithmetic else self.dtype
        self.decoder_class = try_out(self.module, self.checkpoint, dtype)

    def start_from(self, weights: Mapping[str, Tensor], same_labels: bool) -> None:
        """Build the model on a parent's weights, and check that its architecture can be trained."""
        self.inherit(weights, same_labels)
        with self._releasing_matrices():
            self._try_out()

    def inherit(self, weights: Mapping[str, Tensor], same_labels: bool) -> None:
        """Build the model on a parent's weights, less a head for other labels, and add new rows.

        The matrices stay mapped from their files, in their own dtype. The trainer makes a copy in
        fp32 of those that it trains.
        """
        self.dtype = _dtype_of(weights)
        weights = _unshared(weights)
        config = self.module.config
        checkpoint = self.checkpoint
        if not same_labels:
            head = self.head_parts()
            weights = {name: value for name, value in weights.items() if not name.startswith(head)}
        shapes = {name: tensor.shape for name, tensor in self.module.state_dict().items()}
        if checkpoint.new_tokens and checkpoint.parent_rows:
            config = self._config_of(with_vocab_size(checkpoint.config, checkpoint.parent_rows))
        self.fresh = self._build(weights, config)
        if checkpoint.new_tokens:
            self._add_rows(shapes)
        self.fp32_arithmetic = Fp32Arithmetic(self.module)

    @torch.no_grad()
    def _add_rows(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Grow each weight in place, so that what is tied stays tied and the rest stays apart.

        The library's own resizing ties the output layer of Flan-T5 and mT5 to the embedding.
        """
        tokens = self.checkpoint.new_tokens
        parent_rows = self.checkpoint.parent_rows
        for name, weight in self.module.state_dict(keep_vars=True).items():
            if weight.shape != shapes[name]:
                weight.data = grown(weight.data, shapes[name])
        for table in token_tables(self.module).values():  # T5's new tokens take its spare rows.
            table.weight[tokens] = new_rows(table.weight[: tokens[0]], len(tokens))
            for code, similar_codes in self.checkpoint.new_codes:
                mean = table.weight[similar_codes].float().mean(0)
                # The noise parts two new languages, which would otherwise start out alike.
                noise = (table.weight[code] - table.weight[: tokens[0]].mean(0)) * NEW_CODE_SPREAD
                table.weight[code] = mean + noise
        for layer in self.module.modules():
            if getattr(getattr(layer, "config", None), "vocab_size", 0) == parent_rows:
                layer.config.vocab_size = vocab_size(self.checkpoint.config)
            if isinstance(layer, nn.Embedding):
                layer.num_embeddings = len(layer.weight)
            elif isinstance(layer, nn.Linear):
                layer.out_features = len(layer.weight)

    def _build(self, weights: Mapping[str, Tensor], config: Any) -> list[str]:
        """Make the library's model with these weights, and return the names that it lacks.

        The library knows older names, and which weights are tied. It maps a folder's files.
        """
        path = weights.path if isinstance(weights, Weights) and weights.is_folder else None
        try:
            with quietly():
                self.module, report = type(self.module).from_pretrained(
                    path,
                    config=config,
                    state_dict=None if path else dict(weights),
                    dtype=self.dtype,
                    generation_config=library().GenerationConfig(),  # Our own search reads ours.
                    local_files_only=True,
                    output_loading_info=True,
                )
        except RuntimeError as error:
            raise InputError(
                f"The checkpoint's config does not suit its weights: {error}"
            ) from None
        for parent in list(self.module.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Dropout:  # Ours is several times as fast on a CPU.
                    setattr(parent, name, Dropout(child.p))
                if "text" not in getattr(child, "input_modalities", "text"):
                    child.requires_grad_(False)  # No text reaches a tower for images or sound.
        self._forget_unmade_ties()
        self.train(self.training)
        return sorted(report["missing_keys"])

    def _forget_unmade_ties(self) -> None:
        """Take an output layer that is not tied off the library's list of tied weights.

        The library lists Flan-T5's as tied, and PEFT would go by that list.
        """
        module = self.module
        for name, table in token_tables(module).items():
            if table is module.get_output_embeddings() and module._tied_weights_keys:
                module._tied_weights_keys = dict(module._tied_weights_keys)  # not the class's own
                module._tied_weights_keys.pop(f"{name}.weight", None)

    def load_as_parent_of(self, child: Network, weights: Mapping[str, Tensor]) -> bool:
        """Load a parent as the library itself does for the child's head, to compute in fp32.

        The result is False if the parent lacks a part of that head.
        """
        assert isinstance(child, PretrainedNetwork)
        with quietly():
            self.module, report = type(child.module).from_pretrained(
                None,
                config=config_from(self.checkpoint.config),
                state_dict=_unshared(weights),
                dtype=_dtype_of(weights),
                ignore_mismatched_sizes=child.checkpoint.head == CLASSIFIER,
                output_loading_info=True,
            )
        self.requires_grad_(False)
        self.fp32_arithmetic = Fp32Arithmetic(self.module)
        return not (report["missing_keys"] or report["mismatched_keys"])

    def probe(self, texts: Sequence[Tokens], below_head: bool) -> Tensor:
        """Return the logits on some texts, or with `below_head` the last hidden states."""
        with refusing(self.checkpoint.model_type), self._releasing_matrices():
            # One text at a time needs no padding token.
            return torch.cat([self._probe_one(text, below_head) for text in texts])

    def _releasing_matrices(self) -> ExitStack:
        """Return a context in which each mapped matrix leaves memory once its layer has run.

        A model that will be quantized may not fit in memory as it is.
        """
        hooks = ExitStack()
        for layer in linear_layers(self.module).values():
            hooks.enter_context(layer.register_forward_hook(_release_matrix))
        return hooks

    def _probe_one(self, text: Tokens, below_head: bool) -> Tensor:
        """Return the logits on one text, or with `below_head` the last hidden states."""
        arguments = {"input_ids": torch.as_tensor(text)[None]}
        if self.module.config.is_encoder_decoder:
            arguments["decoder_input_ids"] = arguments["input_ids"]
        if below_head:
            output: Tensor = self.module.base_model(**arguments)[0]
        else:
            output = self.module(**arguments).logits
        return output.flatten(0, -2)

    def add_adapters(self, settings: LoraSettings) -> None:
        """Freeze the parent's weights, and add LoRA's adapters with PEFT."""
        trained_in_full = (*self.head_parts(), *self.fresh)
        add_adapters(self.module, settings, trained_in_full, self.checkpoint.new_tokens)
        self.lora = settings
        self._note_unchanged()

    def quantize_frozen(self, device: torch.device) -> None:
        """Put the matrices under the adapters into 4 bits on a device, if LoRA's `base` says so."""
        if self.lora and self.lora.base:
            quantize_adapted(self.module, device)
            self._note_unchanged()

    def _note_unchanged(self) -> None:
        """Note the names of the weights that are not trained, which a checkpoint leaves out."""
        tensors = self.state_dict(keep_vars=True)
        self.unchanged = {name for name, tensor in tensors.items() if not tensor.requires_grad}

    def head_parts(self) -> tuple[str, ...]:
        """Return how the names of a classifier's own weights begin. Other models have none."""
        if self.checkpoint.head != CLASSIFIER:
            return ()
        children = self.module.named_children()
        return tuple(f"{name}." for name, child in children if child is not self.module.base_model)

    def blocks(self) -> list[nn.Module]:
        """Return the layers and any output layer, which is as large as many of them."""
        output_layer = self.module.get_output_embeddings()
        return super().blocks() + ([] if output_layer is None else [output_layer])

    def recompute_activations(self) -> None:
        """Turn on the library's activation checkpointing, to save memory."""
        self.module.gradient_checkpointing_enable({"use_reentrant": False})

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Tensor]:  # type: ignore[override]
        """Return the weights by the library's names, with those that are tied only once."""
        tensors = untied_state(self.module)
        return tensors if keep_vars else {name: value.detach() for name, value in tensors.items()}

    def load_state_dict(self, weights: Mapping[str, Tensor]) -> None:  # type: ignore[override]
        """Copy tensors into the weights that have their names in `state_dict`."""
        current = self.state_dict()
        for name, weight in weights.items():
            current[name].copy_(weight)

    def padded(self, rows: Sequence[Tokens]) -> tuple[Packed, dict[str, Tensor]]:
        """Return the rows packed, and also padded as the library's ids and attention mask."""
        packed = Packed.of(rows, self.device)
        mask = packed.packing.pad(torch.ones_like(packed.tokens))
        padding = text_setting(self.checkpoint.config, "pad_token_id") or 0
        tokens = packed.packing.pad(packed.tokens).masked_fill(mask == 0, padding)
        return packed, {"input_ids": tokens, "attention_mask": mask}

    def pack(self, batch: TokenBatch) -> Inputs:
        """Put a batch into the checkpoint's prompt template, pad it, and copy it to the device."""
        checkpoint = self.checkpoint
        texts, starts = checkpoint.model_inputs(batch.given)
        if checkpoint.head == CAUSAL and not checkpoint.prompt:  # These have no end token.
            texts = [np.array([*checkpoint.template.before, *start]) for start in batch.given]
        if checkpoint.head in (CLASSIFIER, MASKED):
            source, arguments = self.padded(texts)
            width = source.packing.max_seqlen
            if checkpoint.head == MASKED:
                positions = [within + len(checkpoint.template.before) for within in batch.positions]
            else:
                positions = [np.zeros(1, np.int64) for _ in texts]
        else:
            prompts: Sequence[Any] = starts if checkpoint.head == SEQ2SEQ else texts
            pairs = list(zip(prompts, batch.gold, strict=True))
            positions = [len(prompt) - 1 + np.arange(len(gold)) for prompt, gold in pairs]
            source, arguments = self.padded([np.r_[prompt, gold[:-1]] for prompt, gold in pairs])
            width = source.packing.max_seqlen
            if checkpoint.head == SEQ2SEQ:  # Padding comes last, so the decoder needs no mask.
                prefixes = arguments["input_ids"]
                source, arguments = self.padded(texts)
                arguments["decoder_input_ids"] = prefixes
        places = [row * width + within for row, within in enumerate(positions)]
        flat_places = Packed.of(places, self.device).tokens
        target = Packed.of(batch.gold, self.device)
        return PaddedInputs(source, target, len(target.tokens), arguments, flat_places)

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the logits (N, V) of each target token."""
        assert isinstance(inputs, PaddedInputs)

        def select(_: nn.Module, states: tuple[Tensor]) -> Tensor:
            """Give the output layer, which is the largest, only the states that predict."""
            if states[0].dim() != 3:  # ProphetNet has several for a token, and FSMT gives ids.
                return states[0]
            return states[0].flatten(0, 1).index_select(0, inputs.places)[None]

        uncached = {"use_cache": False} if self.settings.decoder_layers else {}
        if self.checkpoint.head == CLASSIFIER:
            if "use_cache" not in inspect.signature(self.module.forward).parameters:
                uncached = {}  # T5Gemma's classifier sets it itself.
            return torch.as_tensor(self.module(**inputs.arguments, **uncached).logits)
        with self.module.get_output_embeddings().register_forward_pre_hook(select):
            logits: Tensor = self.module(**inputs.arguments, **uncached).logits.flatten(0, 1)
        return logits if len(logits) == inputs.predictions else logits[inputs.places]

    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        """Put the sources into the prompt template, and return a step-by-step decoder."""
        texts, starts = self.checkpoint.model_inputs(sources)
        arguments = self.padded(texts)[1] if texts else {}
        decoder_class = self.decoder_class or PretrainedDecoder
        return decoder_class(self.module, self.checkpoint, self.vocab_size, arguments, starts)

    def hypothesis_bytes(self, source_length: int, target_length: int) -> int:
        """Estimate the most memory that a search takes for one hypothesis, with its prompt."""
        template = self.checkpoint.template
        source_length += len(template.before) + len(template.after)
        config = first_layer_config(self.module.config.get_text_config(decoder=True))
        cached_heads = getattr(config, "num_key_value_heads", None)
        if not isinstance(cached_heads, int):
            cached_heads = self.settings.heads
        cache_width = cached_heads * sum(self.settings.head_widths)
        value_bytes = 4 if self.fp32_arithmetic else self.dtype.itemsize
        return self._hypothesis_bytes(source_length, target_length, cache_width, value_bytes)

    def flops(self, source_tokens: int, target_tokens: int, length: float) -> float:
        """Estimate the floating-point operations of the linear layers in training."""
        has_two_stacks = self.checkpoint.head == SEQ2SEQ
        template = self.checkpoint.template
        template_length = len(template.before) + len(template.after)
        source_tokens += round(template_length * target_tokens / length)
        output_layer = self.module.get_output_embeddings()
        total = 0
        for name, layer in linear_layers(self.module).items():
            if layer is output_layer or (has_two_stacks and "encoder." not in name):
                tokens = target_tokens
            else:
                tokens = source_tokens if has_two_stacks else source_tokens + target_tokens
            # A frozen matrix needs no gradient, which saves a third.
            if isinstance(layer, Int4Linear):
                total += 4 * layer.shape.numel() * tokens
            else:
                total += (6 if layer.weight.requires_grad else 4) * layer.weight.numel() * tokens
        return total


def _dtype_of(weights: Mapping[str, Tensor]) -> torch.dtype:
    """Return the dtype of a model's files, or fp32 for tensors that are not on disk."""
    dtype: torch.dtype = getattr(
        torch, main_dtype(weights) if isinstance(weights, Weights) else "float32"
    )
    return dtype


def _unshared(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return tensors that may be changed: a new mapping of weights on disk, or else copies."""
    if isinstance(weights, Weights):
        return weights.mapped()
    return {name: tensor.clone() for name, tensor in weights.items()}


def _release_matrix(layer: Any, inputs: object, output: object) -> None:
    """Take a linear layer's mapped matrix out of memory, once the layer has run."""
    release_pages(layer.weight)
