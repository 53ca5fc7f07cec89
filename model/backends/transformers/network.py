"""A model of `transformers` as a network. It reads padded batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .... import InputError
from ...libraries import library
from ...network.base import Decoder, Inputs, Network
from ...network.dropout import Dropout
from ...network.growth import grown, new_rows
from ...network.packing import Packed
from ...settings import LoraSettings
from ...tokens import TokenBatch, Tokens
from ...weights import Weights
from .adapters import add_adapters, linear_layers, token_tables, untied_state
from .checkpoint import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, CheckpointConfig, CheckpointShape
from .decoder import PretrainedDecoder
from .library import config_from, meta_model, quietly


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
        config = config_from(self.checkpoint.config)
        config.num_labels = labels or config.num_labels
        self.module: Any = meta_model(self.checkpoint.head, config)
        self.fresh: list[str] = []  # the weights that its parent lacked

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Set the weights to those of a model folder, or raise InputError if it lacks any."""
        if missing := self._build(weights, self.module.config):
            raise InputError(
                f"This checkpoint has no weights for {missing[0]}, and must be fine-tuned first."
            )

    def start_from(self, weights: Mapping[str, Tensor], same_labels: bool) -> None:
        """Set the weights to a copy of a parent's in fp32, with rows for the new tokens."""
        self._inherit(_copied(weights), same_labels, torch.float32)

    def map_parent(self, weights: Weights, same_labels: bool) -> None:
        """Do as `start_from` does, but leave the weights on disk and in their own type.

        The network cannot be trained then. It gives merging the parent's weights by today's names.
        """
        tensors = weights.mapped()
        dtypes = {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()}
        self._inherit(tensors, same_labels, dtypes.pop() if len(dtypes) == 1 else torch.float32)

    def _inherit(self, weights: dict[str, Tensor], same_labels: bool, dtype: torch.dtype) -> None:
        """Build the model on a parent's tensors, less a head for other labels, and add new rows."""
        config = self.module.config
        checkpoint = self.checkpoint
        if not same_labels:
            head = self.head_parts()
            weights = {name: value for name, value in weights.items() if not name.startswith(head)}
        shapes = {name: tensor.shape for name, tensor in self.module.state_dict().items()}
        if checkpoint.new_tokens and checkpoint.parent_rows:
            config.vocab_size = checkpoint.parent_rows
        self.fresh = self._build(weights, config, dtype)
        if checkpoint.new_tokens:
            self._add_rows(shapes)

    @torch.no_grad()
    def _add_rows(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Grow each weight in place, so that what is tied stays tied and the rest stays apart.

        The library's own resizing ties the output layer of Flan-T5 and mT5 to the embedding.
        """
        tokens = self.checkpoint.new_tokens
        for name, weight in self.module.state_dict(keep_vars=True).items():
            if weight.shape != shapes[name]:
                weight.data = grown(weight.data.float(), shapes[name])
        for table in token_tables(self.module).values():  # T5's new tokens take its spare rows.
            table.weight.data = table.weight.data.float()
            table.weight[tokens] = new_rows(table.weight[: tokens[0]], len(tokens))
        self.module.config.vocab_size = self.checkpoint.config["vocab_size"]
        for layer in self.module.modules():
            if isinstance(layer, nn.Embedding):
                layer.num_embeddings = len(layer.weight)
            elif isinstance(layer, nn.Linear):
                layer.out_features = len(layer.weight)

    def _build(
        self, weights: Mapping[str, Tensor], config: Any, dtype: torch.dtype = torch.float32
    ) -> list[str]:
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
                    dtype=dtype,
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
        """Load a parent as the library itself does for the child's head, by none of our code.

        The result is False if the parent lacks a part of that head.
        """
        assert isinstance(child, PretrainedNetwork)
        with quietly():
            self.module, report = type(child.module).from_pretrained(
                None,
                config=config_from(self.checkpoint.config),
                state_dict=dict(weights),
                dtype=torch.float32,
                ignore_mismatched_sizes=child.checkpoint.head == CLASSIFIER,
                output_loading_info=True,
            )
        return not (report["missing_keys"] or report["mismatched_keys"])

    def probe(self, texts: Sequence[Tokens], below_head: bool) -> Tensor:
        """Return the logits on some texts, or with `below_head` the last hidden states."""
        outputs = []
        for text in texts:  # One text at a time needs no padding token.
            arguments = {"input_ids": torch.as_tensor(text)[None]}
            if self.module.config.is_encoder_decoder:
                arguments["decoder_input_ids"] = arguments["input_ids"]
            if below_head:
                output = self.module.base_model(**arguments)[0]
            else:
                output = self.module(**arguments).logits
            outputs.append(output.flatten(0, -2))
        return torch.cat(outputs)

    def add_adapters(self, settings: LoraSettings) -> None:
        """Freeze the parent's weights, and add LoRA's adapters with PEFT."""
        trained_in_full = (*self.head_parts(), *self.fresh)
        add_adapters(self.module, settings, trained_in_full, self.checkpoint.new_tokens)
        tensors = self.state_dict(keep_vars=True)
        self.unchanged = {name for name, tensor in tensors.items() if not tensor.requires_grad}

    def head_parts(self) -> tuple[str, ...]:
        """Return how the names of a classifier's own weights begin. Other models have none."""
        if self.checkpoint.head != CLASSIFIER:
            return ()
        children = self.module.named_children()
        return tuple(f"{name}." for name, child in children if child is not self.module.base_model)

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
        padding = getattr(self.module.config, "pad_token_id", None) or 0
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
            return states[0].flatten(0, 1).index_select(0, inputs.places)[None]

        uncached = {"use_cache": False} if self.settings.decoder_layers else {}
        if self.checkpoint.head == CLASSIFIER:
            return torch.as_tensor(self.module(**inputs.arguments, **uncached).logits)
        with self.module.get_output_embeddings().register_forward_pre_hook(select):
            logits: Tensor = self.module(**inputs.arguments, **uncached).logits.flatten(0, 1)
        return logits if len(logits) == inputs.predictions else logits[inputs.places]

    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        """Put the sources into the prompt template, and return a step-by-step decoder."""
        texts, starts = self.checkpoint.model_inputs(sources)
        arguments = self.padded(texts)[1] if texts else {}
        return PretrainedDecoder(self.module, self.checkpoint, self.vocab_size, arguments, starts)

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
            per_weight = 6 if layer.weight.requires_grad else 4
            total += per_weight * layer.weight.numel() * tokens
        return total


def _copied(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a copy of each tensor in memory, with the floating-point ones in fp32."""
    return {
        name: tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)
        for name, tensor in weights.items()
    }
