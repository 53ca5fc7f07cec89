"""The check that a fine-tuning run starts from its parent: both give the same logits.

The parent is loaded by itself, with no new tokens and no adapters. Only its outputs are kept, so a
public checkpoint is freed again before the model to train gets its weights.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ... import RunError
from ..backends.transformers.backend import TransformersBackend
from ..backends.transformers.checkpoint import CLASSIFIER
from ..backends.transformers.library import config_from, quietly
from ..backends.transformers.network import PretrainedNetwork
from ..folder import ModelFolder
from ..network.base import Network
from ..network.packing import Packed
from ..tasks import Task
from ..tokens import Example, Tokens
from ..vocabulary.tokenizer import load_tokenizer

TEXTS = 4
LENGTH = 16  # tokens of each text; the logits of all take 64 MB with 250,000 pieces
TOLERANCE = 1e-3  # as a share of the largest output; rounding gives about a millionth

Probe = Callable[[Any], Tensor]  # from a model to its outputs on the batch


class ParentCheck:
    """Make it before `model` gets its weights, and call `verify` once it is ready to train."""

    def __init__(
        self, parent: ModelFolder, model: Network, task: Task, texts: Sequence[str]
    ) -> None:
        tokenizer = load_tokenizer(parent.vocabulary)
        length = min(LENGTH, parent.max_length, model.settings.max_length)
        rows = tokenizer.encode(texts[:TEXTS], length)
        self.model = model
        with _repeatable():
            if isinstance(model, PretrainedNetwork):
                reference, missing = _load_checkpoint(parent, model)
                has_new_head = bool(missing) or parent.task.labels != task.labels
                self.probe: Probe = partial(_checkpoint_outputs, rows, has_new_head)
            else:
                labels = len(parent.task.labels)
                reference = parent.backend.new_network(tokenizer.vocab_size, labels)
                reference.load(parent.weights)
                has_new_head = parent.task.labels != task.labels
                self.probe = partial(_own_outputs, rows, has_new_head, task)
        self.expected = self._outputs_of(reference)
        self.compared = "logits"
        if has_new_head:
            self.compared = "hidden states"
        elif not task.has_labels:  # a checkpoint may have spare rows, which new tokens take
            self.expected = self.expected[:, : tokenizer.vocab_size]
        del reference
        gc.collect()

    def verify(self) -> None:
        """Raise RunError unless the model gives the parent's outputs for the parent's tokens."""
        if not self.expected.isfinite().all():
            raise RunError(
                f"The parent model's {self.compared} are not finite, so its weights are damaged. "
                "Nothing was trained."
            )
        model = self.model.module if isinstance(self.model, PretrainedNetwork) else self.model
        found = self._outputs_of(model)[:, : self.expected.shape[1]]
        largest = self.expected.abs().max().item()
        difference = (found - self.expected).abs().max().item()
        if not difference <= TOLERANCE * largest:
            raise RunError(
                f"Before its first step, the model does not give its parent's {self.compared}: "
                f"they differ by up to {difference:.3g}, where the parent's reach {largest:.3g}. "
                "A weight of the parent is missing from its files, or did not survive the adding "
                "of tokens or adapters. Nothing was trained."
            )

    def _outputs_of(self, model: nn.Module) -> Tensor:
        was_training = model.training
        with _repeatable(), torch.no_grad():
            outputs = self.probe(model.eval())
        model.train(was_training)
        return outputs


@contextmanager
def _repeatable() -> Iterator[None]:
    """Draw the same random numbers each time, and spend none of the run's."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _load_checkpoint(parent: ModelFolder, model: PretrainedNetwork) -> tuple[Any, list[str]]:
    """The parent as `transformers` loads it for the model's head, and the weights that it lacks."""
    assert isinstance(parent.backend, TransformersBackend)
    with quietly():
        reference, report = type(model.module).from_pretrained(
            None,
            config=config_from(parent.backend.checkpoint.config),
            state_dict=parent.weights.mapped(),
            dtype=torch.float32,
            ignore_mismatched_sizes=model.checkpoint.head == CLASSIFIER,
            output_loading_info=True,
        )
    return reference, [*report["missing_keys"], *report["mismatched_keys"]]


def _checkpoint_outputs(rows: Sequence[Tokens], has_new_head: bool, module: Any) -> Tensor:
    """The logits, or the states below the head. One text at a time needs no padding token."""
    outputs = []
    for row in rows:
        arguments = {"input_ids": torch.as_tensor(row)[None]}
        if module.config.is_encoder_decoder:
            arguments["decoder_input_ids"] = arguments["input_ids"]
        output = module.base_model(**arguments)[0] if has_new_head else module(**arguments).logits
        outputs.append(output.flatten(0, -2))
    return torch.cat(outputs)


def _own_outputs(rows: Sequence[Tokens], has_new_head: bool, task: Task, network: Any) -> Tensor:
    """The logits of a network on our layers or a user's, or its encoder's states."""
    if has_new_head:
        return torch.as_tensor(network.encode(Packed.of(rows, network.device)).states)
    examples = [_example(row, task) for row in rows]
    return torch.as_tensor(network(task.inputs(network, examples)))


def _example(row: Tokens, task: Task) -> Example:
    """An example of the task's form, which asks for a prediction at every token."""
    if task.has_labels:
        return row, np.zeros(1, np.int64)
    if "decoder" not in task.stacks:
        return row, np.stack([np.arange(len(row)), row], axis=1)
    return (row if "encoder" in task.stacks else row[-1:]), row
