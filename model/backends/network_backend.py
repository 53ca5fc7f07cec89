"""What the two backends that run a PyTorch network have in common."""

from typing import TYPE_CHECKING, Any

from ... import InputError
from ..description import Backend, ModelDescription
from ..devices import default_device
from ..folder import CONFIG
from ..weights import Weights

if TYPE_CHECKING:
    from ..network.base import Network


class NetworkBackend(Backend):
    """A backend whose model is a PyTorch network, which can be trained and exported."""

    def open_predictor(self, model: ModelDescription, weights: Weights, device: str | None) -> Any:
        """Load the network, and return the task's predictor with it."""
        tokenizer = model.vocabulary.tokenizer()
        network = self.load_network(weights, tokenizer.vocab_size, len(model.task.labels))
        network.place(device or default_device())
        predictor = model.task.predictor(model.task, network, tokenizer, model.decode)
        predictor.source = model.source
        predictor.target = model.target
        predictor.directions = model.directions
        predictor.confidence_fit = model.confidence_fit
        return predictor

    def load_network(self, weights: Weights, vocab_size: int, labels: int) -> "Network":
        """Build the network with these weights, on the CPU and with dropout off."""
        import torch

        with torch.random.fork_rng(
            devices=[]
        ):  # The caller's random numbers are not ours to spend.
            network = self.new_network(vocab_size, labels)
            try:
                network.load(weights)
            except RuntimeError as error:
                cause = str(error).splitlines()[1].strip()[:300]
                raise InputError(
                    f"The model's {CONFIG} does not suit its weights: {cause}"
                ) from None
        return network.eval()


def cannot_express_directions(format: str, able_format: str) -> InputError:
    """Return the refusal of a format that has no way to ask a model for one of its directions."""
    return InputError(
        f"The {format} format cannot express this model's data.directions. "
        f"The {able_format} format can."
    )
