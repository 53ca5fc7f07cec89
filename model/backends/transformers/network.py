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
from ...tokens import TokenBatch, Tokens
from ...weights import Weights
from .checkpoint import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, CheckpointConfig, CheckpointShape
from .decoder import PretrainedDecoder
from .library import config_from, meta_model, quietly


@dataclass(frozen=True)
class PaddedInputs(Inputs):
    arguments: dict[str, Tensor]  # of the library's model
    places: Tensor  # of the predictions, counted through the padded batch


class PretrainedNetwork(Network):
    """It has shapes and no values, until `load` or `start_from` gives it weights."""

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
        self.adapted = False  # by LoRA

    def load(self, weights: Mapping[str, Tensor]) -> None:
        if missing := self._build(weights, self.module.config):
            raise InputError(
                f"This checkpoint has no weights for {missing[0]}, and must be fine-tuned first."
            )

    def start_from(self, weights: Mapping[str, Tensor], same_labels: bool) -> None:
        config, checkpoint = self.module.config, self.checkpoint
        weights = dict(weights)  # What is trained must be a copy, and not a mapping of a file.
        if checkpoint.head == CLASSIFIER and not same_labels:
            weights = {k: v for k, v in weights.items() if not k.startswith(self.head_parts())}
        shapes = {name: each.shape for name, each in self.module.state_dict().items()}
        if checkpoint.new_tokens and checkpoint.parent_rows:
            config.vocab_size = checkpoint.parent_rows
        self.fresh = self._build(weights, config)
        if checkpoint.new_tokens:
            self._add_rows(shapes)

    @torch.no_grad()
    def _add_rows(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Grow each weight in place, so that what is tied stays tied and the rest stays apart.

        The library's own resizing ties the output layer of Flan-T5 and mT5 to the embedding.
        """
        tokens, rows = self.checkpoint.new_tokens, self.checkpoint.config["vocab_size"]
        for name, weight in self.module.state_dict(keep_vars=True).items():
            weight.data = grown(weight.data, shapes[name])
        for table in self.token_tables().values():  # T5's new tokens take its spare rows
            table.weight[tokens] = new_rows(table.weight[: tokens[0]], len(tokens))
        self.module.config.vocab_size = rows
        for layer in self.module.modules():
            if isinstance(layer, nn.Embedding):
                layer.num_embeddings = len(layer.weight)
            elif isinstance(layer, nn.Linear):
                layer.out_features = len(layer.weight)

    def _build(self, weights: Mapping[str, Tensor], config: Any) -> list[str]:
        """Make the library's model with these weights in fp32, and return the names that it lacks.

        The library knows older names, and which weights are tied. It maps a folder's files.
        """
        path = weights.path if isinstance(weights, Weights) and weights.is_folder else None
        try:
            with quietly():
                self.module, report = type(self.module).from_pretrained(
                    path,
                    config=config,
                    state_dict=None if path else _copied(weights),
                    dtype=torch.float32,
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
                if type(child) is nn.Dropout:  # ours is several times as fast on a CPU
                    setattr(parent, name, Dropout(child.p))
        self._forget_unmade_ties()
        self.train(self.training)
        return sorted(report["missing_keys"])

    def _forget_unmade_ties(self) -> None:
        """The library lists Flan-T5's output layer as tied, and PEFT would go by that list."""
        module = self.module
        for name, table in self.token_tables().items():
            if table is module.get_output_embeddings() and module._tied_weights_keys:
                module._tied_weights_keys = dict(module._tied_weights_keys)  # not the class's own
                module._tied_weights_keys.pop(f"{name}.weight", None)

    def head_parts(self) -> tuple[str, ...]:
        """The starts of the names of a classifier's own weights."""
        children = self.module.named_children() if self.checkpoint.head == CLASSIFIER else ()
        return tuple(f"{name}." for name, each in children if each is not self.module.base_model)

    def token_tables(self) -> dict[str, Any]:
        """The embedding, and the output layer if that is not tied to it."""
        embedding, output = self.module.get_input_embeddings(), self.module.get_output_embeddings()
        tables = [embedding, *[output] * bool(output and output.weight is not embedding.weight)]
        return {name: each for name, each in self.module.named_modules() if each in tables}

    def recompute_activations(self) -> None:
        self.module.gradient_checkpointing_enable({"use_reentrant": False})

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Tensor]:  # type: ignore[override]
        """By the library's names, with tied weights once. Under LoRA, only what is trained."""
        tensors = self.module.state_dict(keep_vars=True)
        firsts = {id(tensor): name for name, tensor in reversed(tensors.items())}
        return {
            name: tensor if keep_vars else tensor.detach()
            for name, tensor in tensors.items()
            if firsts[id(tensor)] == name and (tensor.requires_grad or not self.adapted)
        }

    def load_state_dict(self, weights: Mapping[str, Tensor]) -> None:  # type: ignore[override]
        own = self.state_dict()
        for name, weight in weights.items():
            own[name].copy_(weight)

    def padded(self, rows: Sequence[Tokens]) -> tuple[Packed, dict[str, Tensor]]:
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
        """The output layer is the largest, and sees only the states that predict something."""
        assert isinstance(inputs, PaddedInputs)

        def select(_: nn.Module, states: tuple[Tensor]) -> Tensor:
            return states[0].flatten(0, 1).index_select(0, inputs.places)[None]

        uncached = {"use_cache": False} if self.settings.decoder_layers else {}
        if self.checkpoint.head == CLASSIFIER:
            return torch.as_tensor(self.module(**inputs.arguments, **uncached).logits)
        with self.module.get_output_embeddings().register_forward_pre_hook(select):
            logits: Tensor = self.module(**inputs.arguments, **uncached).logits.flatten(0, 1)
        return logits if len(logits) == inputs.predictions else logits[inputs.places]

    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        texts, starts = self.checkpoint.model_inputs(sources)
        arguments = self.padded(texts)[1] if texts else {}
        return PretrainedDecoder(self.module, self.checkpoint, self.vocab_size, arguments, starts)

    def flops(self, source_tokens: int, target_tokens: int, length: float) -> float:
        """Of its matrices. A frozen one needs no gradient, which saves a third."""
        output, total = self.module.get_output_embeddings(), 0
        both, framing = self.checkpoint.head == SEQ2SEQ, self.checkpoint.template
        source_tokens += round(len([*framing.before, *framing.after]) * target_tokens / length)
        for name, matrix in self.matrices().items():
            writes = matrix is output or (both and "encoder." not in name)
            tokens = target_tokens if writes else source_tokens + target_tokens * (not both)
            total += (4 + 2 * matrix.weight.requires_grad) * matrix.weight.numel() * tokens
        return total

    def matrices(self) -> dict[str, Any]:
        kinds = nn.Linear, library("transformers.pytorch_utils").Conv1D
        return {name: each for name, each in self.module.named_modules() if isinstance(each, kinds)}


def _copied(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a copy of each tensor in memory, with the floating-point ones in fp32."""
    return {
        name: tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)
        for name, tensor in weights.items()
    }
