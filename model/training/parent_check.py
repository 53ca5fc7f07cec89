"""The check that a fine-tuning run starts from its parent: both give the same logits.

The parent is loaded by itself, with no new tokens and no adapters. Only its outputs are kept, so it
is freed again before the model to train gets its weights.
"""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ... import RunError
from ..folder import ModelFolder
from ..network.base import Network
from ..tasks import Task

TEXTS = 4
LENGTH = 16  # tokens of each text; the logits of all take 64 MB with 250,000 pieces
TOLERANCE = 1e-3  # as a share of the largest output; rounding gives about a millionth


class ParentCheck:
    """A comparison of a network's outputs on a few texts with those of its parent model.

    Make it before `model` gets its weights, and call `verify` once that is ready to train.
    """

    def __init__(
        self, parent: ModelFolder, model: Network, task: Task, texts: Sequence[str]
    ) -> None:
        tokenizer = parent.vocabulary.tokenizer()
        length = min(LENGTH, parent.max_length, model.settings.max_length)
        self.rows = tokenizer.encode(texts[:TEXTS], length)
        self.model = model
        with _repeatable():
            reference = parent.backend.new_network(tokenizer.vocab_size, len(parent.task.labels))
            has_childs_head = reference.load_as_parent_of(model, parent.weights)
        self.has_new_head = not has_childs_head or parent.task.labels != task.labels
        self.expected = self._outputs_of(reference)
        if not (self.has_new_head or task.labels):
            # A public checkpoint may have spare rows, which new tokens take.
            self.expected = self.expected[:, : tokenizer.vocab_size]
        del reference
        gc.collect()

    def verify(self) -> None:
        """Raise RunError unless the model gives the parent's outputs for the parent's tokens."""
        compared = "hidden states" if self.has_new_head else "logits"
        if not self.expected.isfinite().all():
            raise RunError(
                f"The parent model's {compared} are not finite, so its weights are damaged. "
                "Nothing was trained."
            )
        actual = self._outputs_of(self.model)[:, : self.expected.shape[1]]
        largest = self.expected.abs().max().item()
        difference = (actual - self.expected).abs().max().item()
        if not difference <= TOLERANCE * largest:
            raise RunError(
                f"Before its first step, the model does not give its parent's {compared}: "
                f"they differ by up to {difference:.3g}, where the parent's reach {largest:.3g}. "
                "A weight of the parent is missing from its files, or did not survive the adding "
                "of tokens or adapters. Nothing was trained."
            )

    def _outputs_of(self, network: Network) -> Tensor:
        """Return a network's logits on the texts, or its hidden states if the head is new."""
        was_training = network.training
        with _repeatable(), torch.no_grad():
            outputs = network.eval().probe(self.rows, below_head=self.has_new_head)
        network.train(was_training)
        return outputs


@contextmanager
def _repeatable() -> Iterator[None]:
    """Draw the same random numbers each time within the block, and spend none of the run's."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
